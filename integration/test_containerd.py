"""containerd 2, driven by ctr."""

from integration.lab.containerd import IMAGE
from integration.lab.server import serving
from tests.support.programs import OCIWRAP


def run(containerd, name, script, *flags):
    command = "run", "--rm", "--runc-binary", OCIWRAP, *flags, IMAGE, name, "sh", "-c", script
    return containerd.ctr(*command)


def test_a_container_is_rewritten(containerd, node_policy):
    node_policy.write_text('defaults.env.TZ = "UTC"')
    result = run(containerd, "rewritten", "echo $TZ; probe open r /dev/kmsg", "--device=/dev/kmsg")
    assert (result.returncode, result.stdout, result.stderr) == (0, "UTC\nENOENT\n", "")


def test_with_no_policy_file_privilege_is_refused_with_the_reason(containerd):
    result = run(containerd, "privileged", "echo ran", "--privileged")
    assert "create failed: ociwrap: refused by policy default: [gates.privileged]" in result.stderr
    assert "ran" not in result.stdout


def test_a_broken_policy_is_reported_with_its_line(containerd, node_policy):
    node_policy.write_text("\n[devics]\n")
    result = run(containerd, "broken", "true")
    assert (
        'ociwrap: broken policy: /etc/ociwrap/policy.toml:2: unknown key "devics"' in result.stderr
    )


def test_a_server_takes_its_creates(containerd, node_policy):
    node_policy.write_text('defaults.env.TZ = "UTC"')
    with serving(containerd.lab) as taken:
        assert [run(containerd, f"served{n}", "echo $TZ").stdout for n in range(3)] == ["UTC\n"] * 3
        containerd.lab.wait_for("three calls", lambda: taken() >= 3)
