"""What the agent repairs, and what it says meanwhile."""

import pytest

from integration.lab.containerd import CUDA_IMAGE
from integration.lab.containerd import IMAGE as BUSYBOX
from integration.lab.fleet import PREFIX
from integration.rollout.common import CA, POLICY, events, remove, start, who


def restart_agent(fleet, node):
    fleet.kubectl(
        "-n", "kube-system", "delete", "pod", fleet.agents()[node.name]["metadata"]["name"]
    )


def test_a_regenerated_config_is_healed_whatever_runs(enforcing):
    fleet, node = enforcing, enforcing.nodes[0]
    node.set_restart("echo >>/run/attempts; echo the unit is masked >&2; exit 1")
    node.regenerate_config()
    said = fleet.await_status(node, "no-handler", "the unit is masked")
    assert (said["status"], said["taints"], said.get("ociwrap")) == (
        "False",
        ["ociwrap/ociwrap"],
        None,
    )
    assert node.metrics()["ociwrap_enforcing"] == 0
    assert node.metrics()['ociwrap_repairs_total{part="engine"}'] == 1
    intruder = start(fleet, node, "intruder", hostPID=True)
    assert intruder.exec("echo [$WHO]") == "[]\n"

    # The next agent knows of the failed restarts, and goes on waiting.
    restart_agent(fleet, node)
    fleet.await_status(node, "no-handler", "the next restart is at")
    node.set_restart(node.engine.restart_command)
    said = fleet.await_status(node, "enforcing", "not judged: 1 (team/intruder)")
    assert said["ociwrap"] == "ready" and "taints" not in said
    assert node.metrics()["ociwrap_unjudged_containers"] == 1
    assert node.lab.path("/run/attempts").read_text().count("\n") <= 3
    assert who(fleet, node) == "judged"
    remove(intruder)
    node.lab.wait_for("the count", lambda: "not judged" not in fleet.said_of(node)["message"])


@pytest.mark.parametrize(
    "damage",
    [
        "echo 'mode = \"off\"' >/etc/ociwrap/policy.toml",
        "rm -r /etc/ociwrap/*; mkdir /etc/ociwrap/policy.toml",
        "echo other >/etc/ociwrap/files/ca.crt",
        f"rm -r {PREFIX}",
        f"cd {PREFIX}/releases/*/lib/*/site-packages/ociwrap && truncate -s 0 __pycache__/entry*",
    ],
    ids=["mode-off", "no-policy", "other-file", "no-program", "damaged-program"],
)
def test_drift_is_repaired(enforcing, damage):
    node, part = enforcing.nodes[1], "program" if PREFIX in damage else "policy"
    series, starts = f'ociwrap_repairs_total{{part="{part}"}}', node.engine.starts
    before = node.metrics()[series]
    with node.stopped_agent():  # or it may start to repair before the damage is complete
        node.lab.output("sh", "-c", damage)
    node.lab.wait_for("the repair", lambda: node.metrics()[series] > before)
    enforcing.await_status(node, "enforcing")
    assert who(enforcing, node) == "judged" and node.engine.starts == starts
    assert (node.lab.etc / "files/ca.crt").read_bytes() == CA.encode()


def test_a_container_that_started_under_a_changed_policy_is_reported(enforcing):
    node = enforcing.nodes[1]
    with node.stopped_agent():
        (node.lab.etc / "policy.toml").write_text('mode = "off"')
        pod = start(enforcing, node, "lucky")
        pod.wait_for_phase("Running")
    said = enforcing.await_status(node, "bypassed", "not judged: 1 (team/lucky)")
    assert (said["status"], said["taints"]) == ("False", ["ociwrap/ociwrap"])
    remove(pod)
    enforcing.await_status(node, "enforcing")


def test_a_handler_that_looks_right_and_runs_something_else_is_caught(enforcing):
    """The shim hides ociwrap behind runc. No config shows that, and no container runs for long."""
    fleet, node = enforcing, enforcing.nodes[0]
    shim, starts = node.lab.work / "engine/containerd-shim-runc-v2", node.engine.starts
    real, hide = shim.readlink(), f"mount --bind {node.engine.runc} {PREFIX}/bin/ociwrap"
    shim.unlink()
    try:
        inside = f"""sh -c '{hide} && exec "$0" "$@"' {real}"""
        shim.write_text(f'#!/bin/sh\nexec unshare --mount --propagation slave {inside} "$@"\n')
        shim.chmod(0o755)
        assert who(fleet, node) == ""
        said = fleet.await_status(node, "no-handler", "started a sandbox without ociwrap")
        assert (said["status"], said["taints"]) == ("False", ["ociwrap/ociwrap"])
    finally:
        shim.unlink()
        shim.symlink_to(real)
    fleet.await_status(node, "enforcing")
    assert who(fleet, node) == "judged" and node.engine.starts == starts


@pytest.mark.parametrize("text", ["not TOML", 'exempt-namespaces = []\nruntime = "/absent"'])
def test_the_agent_starts_under_a_policy_that_stops_all_else(enforcing, text):
    node = enforcing.nodes[0]
    with node.stopped_agent():
        (node.lab.etc / "policy.toml").write_text(text)
        node.lab.path(f"{PREFIX}/agents/policy/state.json").write_text("{")
        tenant = start(enforcing, node, "ociwrap-12345", container={"name": "agent"})
        assert "ociwrap: " in tenant.warning_event()
        name = enforcing.agents()[node.name]["metadata"]["name"]
        enforcing.kubectl("-n", "kube-system", "delete", "pod", name, "--grace-period=1")
    node.lab.wait_for("the repair", lambda: (node.lab.etc / "policy.toml").read_text() == POLICY)
    enforcing.await_rollout()
    enforcing.kubectl("delete", "pod,events", "--all", "-n", "team")


def test_without_its_api_server_a_node_heals_and_later_catches_up(enforcing):
    fleet, node = enforcing, enforcing.nodes[1]
    waits = {"command": ["sh", "-c", "touch /sign/up; until [ -e /sign/go ]; do sleep 1; done"]}
    waits["volumeMounts"] = [{"name": "sign", "mountPath": "/sign"}]
    gate = {"name": "gate", "image": BUSYBOX} | waits
    volume = {"name": "sign", "hostPath": {"path": "/run/sign", "type": "DirectoryOrCreate"}}
    fields = {"volumes": [volume], "initContainers": [gate], "automountServiceAccountToken": False}
    pod = start(fleet, node, "offline", container={"image": CUDA_IMAGE}, **fields)
    node.lab.wait_for("its first container", node.lab.path("/run/sign/up").exists)
    node.set_link("down")
    try:
        fleet.kubectl("label", "node", node.name, "ociwrap/ociwrap.status=off", "--overwrite")
        starts = node.engine.starts
        node.regenerate_config()
        node.lab.wait_for("the agent's restart", lambda: node.engine.starts == starts + 2)
        node.lab.wait_for("it to enforce", lambda: node.metrics()["ociwrap_enforcing"] == 1)
        node.lab.path("/run/sign/go").touch()
        series = (
            'ociwrap_decisions_total{namespace="team",rule="nvidia.request-ignored",verdict="warn"}'
        )
        node.lab.wait_for("the container", lambda: series in node.metrics())
    finally:
        node.set_link("up")
    fleet.await_status(node, "enforcing")
    events(pod, "GPURequestIgnored", "LimitLowered")
    remove(pod)
