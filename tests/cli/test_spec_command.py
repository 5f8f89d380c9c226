import json
import os
import pty
import subprocess

import pytest

from tests.support import specs
from tests.support.wrapper import recorded, refusal


def check(wrapper, *arguments, **options):
    return wrapper("spec", "--check", *arguments, **options)


def on_a_terminal(wrapper, **variables):
    reader, writer = pty.openpty()
    command = [wrapper.program, "spec", "--check", wrapper.bundle]
    subprocess.run(command, env=wrapper.env | variables, stdout=writer, check=True)
    os.close(writer)
    with open(reader, "rb", buffering=0) as terminal:
        return terminal.read(1 << 16).decode()


def test_the_report(wrapper):
    rule = '[[rule]]\nname = "all"\nnvidia.require-allocation = false'
    wrapper.policy.write_text(f'defaults.env.TZ = "UTC"\n{rule}')
    spec = specs.with_env(specs.without_namespace(specs.pod(), "pid"), "NVIDIA_VISIBLE_DEVICES=0")
    wrapper.set_spec(spec)
    result = check(wrapper, "-b", "bundle")
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.splitlines() == [
        "REFUSED bundle: 1 violation, 1 edit, 1 warning",
        f"policy {wrapper.policy}, rule all, pod team-a/plain, container main",
        "",
        "Violations",
        "  gates.host-pid  shares the host's PID namespace  (linux.namespaces)",
        "                  to allow: gates.host-pid = true  # ROOT ON THE NODE",
        "",
        "Edits",
        "  defaults.env  set TZ  (process.env)",
        "",
        "Warnings",
        "  nvidia.request-ignored  ignored a device request made by the environment of a "
        "container without CAP_SYS_ADMIN  (process.env)",
        " " * 26 + "to allow: nvidia.visible-devices-envvar-when-unprivileged = true"
        "  # that lets it take ANY GPU",
    ]


def test_it_changes_nothing_needs_no_runtime_and_predicts_create(wrapper):
    wrapper.policy.write_text('runtime = "/absent"\ndefaults.env.TZ = "UTC"')
    wrapper.set_spec(specs.with_device(specs.plain(), "/dev/sda", "b", 8, 0))
    before = {path: path.stat().st_ctime_ns for path in wrapper.directory.rglob("*")}
    predicted = json.loads(check(wrapper, "--format", "json", cwd=wrapper.bundle).stdout)
    assert {path: path.stat().st_ctime_ns for path in wrapper.directory.rglob("*")} == before
    wrapper.set_policy('defaults.env.TZ = "UTC"')
    recorded(wrapper.create())
    assert predicted["config"] == wrapper.spec
    assert (
        json.loads(check(wrapper, "--format", "json", "bundle").stdout)["edits"]
        == predicted["edits"]
    )


def test_json_has_a_line_for_each_input_and_the_worst_status(wrapper):
    refused = specs.captured_path("hostpid-sandbox")
    result = check(wrapper, "bundle", "--format=json", refused, "absent", "-", input="{}")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 2
    assert [line["verdict"] for line in lines] == ["admit", "refuse", "error", "refuse"]
    assert [line["config"] for line in lines] == [specs.plain(), None, None, None]
    assert lines[1]["violations"] == [
        {
            "rule": "gates.host-pid",
            "path": "linux.namespaces",
            "message": "shares the host's PID namespace",
            "remedy": "gates.host-pid = true",
            "as_root": True,
        }
    ]
    assert "absent: No such file" in lines[2]["error"]


def test_a_broken_policy_cannot_judge(wrapper):
    wrapper.set_policy("x = 1")
    assert "policy.toml:2: unknown key" in refusal(check(wrapper, "bundle"), status=2)
    assert json.loads(check(wrapper, "bundle", "--format=json").stdout)["verdict"] == "error"


def test_diff(wrapper):
    wrapper.set_policy("force.rlimits.nofile = '7:1024'")
    lines = check(wrapper, "--diff", "bundle").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines if line.startswith(("+ ", "- "))] == [
        '- "soft": 1024',
        '+ "soft": 7',
    ]


def test_a_long_list_is_folded(wrapper):
    privileged = specs.captured_path("privileged-container")
    short, whole = (check(wrapper, privileged, *flag).stdout for flag in ([], ["--verbose"]))
    assert short.count("\n") < 25 and "more; --verbose lists them" in short
    assert whole.count("devices.node") > 80


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(wrapper, variables, coloured):
    assert ("\x1b[1;32mADMITTED" in on_a_terminal(wrapper, **variables)) == coloured


def test_text_from_a_bundle_cannot_drive_the_terminal(wrapper):
    hostile = "\x1b]0;x\x07\nADMITTED\u202e\x9b"
    spec = specs.pod(sandbox=hostile)
    spec["linux"]["devices"] = [{"path": hostile, "type": "b", "major": 8, "minor": 0}]
    wrapper.set_spec(spec)
    lines = check(wrapper, "--diff", "bundle").stdout.split("\n")
    assert all(line.isprintable() for line in lines)
    assert sum(line.startswith("ADMITTED") for line in lines) == 1
