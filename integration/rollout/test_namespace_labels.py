"""Rules by namespace label, from the API server through the agent to a container."""

import re

from integration.lab.fleet import PREFIX
from integration.rollout.common import POLICY, USUAL, remove, start, who

GOLD = """
[[rule]]
name = "gold"
match.namespace-labels = { tier = "gold" }
force.env.WHO = "gold"
"""
NAMESPACE = "let"


def who_after_a_restart(node, container):
    """Kill a container, and read what the kubelet's next one got. This needs no API server."""

    def running():
        labels = f'labels."io.kubernetes.container.name"=={container}'
        tasks = re.findall(r"(\w+) +(\d+) +RUNNING", node.engine.ctr("tasks", "list").stdout)
        own = node.engine.ctr("containers", "list", "--quiet", labels).stdout
        return {name: pid for name, pid in tasks if name in own}

    [old] = running()
    node.engine.ctr("tasks", "kill", "--signal=KILL", old).check_returncode()
    new = node.lab.wait_for("its restart", lambda: set(running()) - {old}).pop()
    return re.findall(r"WHO=(\w+)", node.lab.output("cat", f"/proc/{running()[new]}/environ"))


def test_a_label_holds_at_once_outlasts_the_api_server_and_ends_with_its_namespace(enforcing):
    fleet, (first, second) = enforcing, enforcing.nodes
    tenant = start(fleet, second, "tenant", NAMESPACE, {"name": "tenant"}, restartPolicy="Always")
    tenant.wait_for_phase("Running")
    assert not second.lab.path(f"{PREFIX}/agents/policy/namespaces.d/{NAMESPACE}").exists()
    # Its survey judges that pod.
    fleet.roll_out(**USUAL | {"policy": POLICY + GOLD, "maxUnavailable": 2})

    assert who(fleet, first, namespace=NAMESPACE) == "judged"
    fleet.kubectl("label", "namespace", NAMESPACE, "tier=gold")
    assert [who(fleet, node, namespace=NAMESPACE) for node in fleet.nodes] == ["gold"] * 2

    second.set_link("down")
    try:
        assert who_after_a_restart(second, "tenant") == ["gold"]
    finally:
        second.set_link("up")

    with first.stopped_agent():
        fleet.kubectl("delete", "namespace", NAMESPACE)
        fleet.kubectl("create", "namespace", NAMESPACE)
        accounts = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts"
        fleet.lab.wait_for("its account", lambda: fleet.read(accounts)["items"])
        heir = start(fleet, first, "heir", NAMESPACE, {"command": ["sh", "-c", "echo $WHO"]})
        told = heir.warning_event()
        assert "[namespace.unknown]" in told and "an earlier namespace of that name" in told
    assert heir.output() == "judged\n"
    assert who(fleet, second, namespace=NAMESPACE) == "judged"
    remove(heir)
