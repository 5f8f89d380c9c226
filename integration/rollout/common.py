"""The usual values of the chart, and the pods that the tests start."""

import json
import time

import pytest

from tests.support.programs import OCIWRAP

CA = "\ufeffnot a real certificate\r\n"
POLICY = """\
exempt-namespaces = []
force.env.WHO = "judged"
ceilings.memory = "256m"
defaults.mounts = ["/etc/ociwrap/files/ca.crt:/etc/ca.crt:ro"]
"""
USUAL = {
    "policy": POLICY,
    "files": {"ca.crt": CA},
    "default": True,
    "taint": {"enabled": True},
    "acceptRefusalsIn": ["debug-*"],
    "requireIn": {"labels": {"tenant": "yes"}},
    "metrics": {"namespaces": True},
}
FUSE = {
    "container": {"volumeMounts": [{"name": "fuse", "mountPath": "/dev/fuse"}]},
    "volumes": [{"name": "fuse", "hostPath": {"path": "/dev/fuse"}}],
}
AGENTS = "-n", "kube-system", "-l", "app.kubernetes.io/name=ociwrap"


def start(fleet, node, name, namespace="team", container=None, **fields):
    """Start a pod that names no class."""
    fields = {"nodeName": node.name, "runtimeClassName": None, **fields}
    return fleet.start_pod(name, container or {}, namespace, **fields)


def who(fleet, node, **fields):
    command = {"command": ["sh", "-c", "echo $WHO"]}
    return start(fleet, node, f"who-{time.time_ns()}", container=command, **fields).output().strip()


def remove(*pods):
    for pod in pods:
        pod.kubectl("delete", "pod", pod.name)


def events(pod, *reasons):
    """Wait for ociwrap's Events of these reasons, and return all of its Events on the pod."""
    uid = json.loads(pod.kubectl("get", "pod", pod.name, "-o", "json"))["metadata"]["uid"]
    selector = f"involvedObject.uid={uid},type=Warning,source=ociwrap"

    def attempt():
        found = pod.cluster.read("/api/v1/events", fieldSelector=selector)["items"]
        return {event["reason"] for event in found} >= set(reasons) and found

    found = pod.cluster.lab.wait_for(f"{reasons} on {pod.name}", attempt)
    assert sorted(event["reason"] for event in found) == sorted(reasons)
    return {event["reason"]: event["message"] for event in found}


def hashes(fleet):
    return [fleet.said_of(node).get("ociwrap.policy") for node in fleet.nodes]


def overview(fleet, *flags):
    """Run `ociwrap status`, as from a workstation."""
    command = f"KUBECONFIG={fleet.kubeconfig}", OCIWRAP, "status", "--format=json", *flags
    result = fleet.lab.run("env", *command)
    found = json.loads(result.stdout or pytest.fail(result.stderr))
    assert (result.returncode, result.stderr) == (0 if found["all_enforce"] else 1, "")
    return found


def names(workloads):
    return [f"{one['kind']} {one['namespace']}/{one['name']}" for one in workloads]


def await_overview(fleet, statuses, unjudged=(), refused=()):
    """Each node has its status, or else the doubt about it. Agents take a moment to get ready."""
    wanted = list(statuses), list(unjudged), list(refused), set(statuses) == {"enforcing"}

    def attempt():
        found = overview(fleet)
        nodes = sorted(found["nodes"], key=lambda node: node["name"])
        states = [node["doubt"] or node["status"] for node in nodes]
        seen = states, names(found["unjudged"]), names(found["refused"]), found["all_enforce"]
        print("ociwrap status:", seen)
        return found if seen == wanted else None

    return fleet.lab.wait_for(f"ociwrap status to say {wanted}", attempt)
