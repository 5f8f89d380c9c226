"""The webhook in its own pods, in front of nodes that enforce."""

import json

import pytest

from integration.lab.containerd import IMAGE
from integration.lab.webhook import certificates
from integration.rollout.common import POLICY, USUAL, start
from tests.support import admission

GPU = "example.com/gpu"
# It refuses the webhook's own pods, were it to apply to them.
STRICT = POLICY + '[[rule]]\nname = "own"\nmatch.namespace = "kube-system"\nrefuse = "no"\n'
WEBHOOK = "-n", "kube-system", "deployment/ociwrap-admission"


def trainer(name, **spec):
    container = {"image": IMAGE, "command": ["sleep", "900"], "resources": {"limits": {GPU: 1}}}
    made = admission.pod(container, {"name": name}, terminationGracePeriodSeconds=0, **spec)
    return admission.deployment(made)


def apply(fleet, made, *flags):
    command = *fleet.kubectl_command, "-n", "team", "apply", *flags, "-f", "-"
    return fleet.lab.run(*command, input=json.dumps(made))


def denies(fleet):
    return (
        "denied the request" in apply(fleet, trainer("a", hostPID=True), "--dry-run=server").stderr
    )


def replicas(fleet):
    own = "app.kubernetes.io/name=ociwrap-admission"
    return fleet.read("/api/v1/namespaces/kube-system/pods", labelSelector=own)["items"]


def ready_replicas(fleet):
    found = fleet.read("/apis/apps/v1/namespaces/kube-system/deployments/ociwrap-admission")
    return found["status"].get("readyReplicas")


@pytest.fixture
def guarded(fleet):
    fleet.roll_out(
        **USUAL | {"policy": STRICT, "maxUnavailable": 2, "admission": {"enabled": True}}
    )
    fleet.lab.wait_for("both replicas", lambda: ready_replicas(fleet) == 2)
    fleet.make_namespace("team")
    fleet.lab.wait_for("a denial", lambda: denies(fleet))
    yield fleet
    fleet.kubectl("delete", "deployments,pods", "--all", "-n", "team")


def test_a_refused_workload_takes_no_gpu_and_the_node_has_the_last_word(guarded):
    fleet, node = guarded, guarded.nodes[0]
    # A stand-in for a GPU: the scheduler and the kubelet count it, and no plugin serves it.
    capacity = json.dumps({"status": {"capacity": {GPU: "1"}}})
    fleet.kubectl("patch", "node", node.name, "--subresource=status", "-p", capacity)
    refused = apply(fleet, trainer("profiler", hostPID=True))
    assert refused.returncode == 1
    assert "spec.template.spec.hostPID: gates.host-pid: " in refused.stderr
    assert "(to allow: gates.host-pid = true)" in refused.stderr
    honest = start(
        fleet, node, "honest", container={"resources": {"limits": {GPU: 1}}}, nodeName=None
    )
    assert honest.exec("echo $WHO") == "judged\n"
    assert [one["metadata"]["name"] for one in fleet.pods("team")] == ["honest"]

    assert len({one["spec"]["nodeName"] for one in replicas(fleet)}) == 2
    first = set(certificates(fleet))

    def has_renewed():
        assert denies(fleet)  # at every moment of it
        return first.isdisjoint(certificates(fleet))

    fleet.lab.wait_for("the first certificates to expire", has_renewed)
    assert denies(fleet)

    fleet.kubectl("scale", "--replicas=0", *WEBHOOK)
    fleet.lab.wait_for("the webhook to be gone", lambda: not replicas(fleet))
    unguarded = start(fleet, node, "profiler", hostPID=True)
    assert "[gates.host-pid]" in unguarded.warning_event()
    fleet.kubectl("scale", "--replicas=1", *WEBHOOK)
    fleet.lab.wait_for("it to start under its own policy", lambda: denies(fleet))
