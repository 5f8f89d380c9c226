"""`ociwrap status` on a stand-in API server. It can be run alone, and needs no root."""

import hashlib
import json
import resource
import subprocess
import tempfile
from pathlib import Path

from integration.bench.timing import Command, build_peak_meter, medians, report
from tests.support import cluster_objects as objects
from tests.support import specs
from tests.support.programs import OCIWRAP
from tests.support.specs import Json
from tests.support.stand_in_api import StandInApi, make_certificate, open_stand_in_api

_NODES = 5000
_WORKLOADS, _REPLICAS = 1000, 20
_NAMESPACES = 100
_REFUSED = 50  # workloads
_IMAGES = 50  # the most that a kubelet lists
_ROUNDS = 3
_MOST_SECONDS = 10
_CAPTURED = (specs.DATA / "listed-pod.json").read_text()


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _fields(value: object) -> Json:
    if isinstance(value, dict):
        return {".": {}} | {f"f:{key}": _fields(member) for key, member in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return {f'k:{{"name":"{at}"}}': _fields(item) for at, item in enumerate(value)}
    return {}


def _managed_fields(one: Json) -> list[Json]:
    return [
        {"manager": part, "operation": "Update", "fieldsV1": {f"f:{part}": _fields(one[part])}}
        for part in ("metadata", "spec", "status")
    ]


def _node(name: str, annotation: str) -> Json:
    node = objects.node(name, annotation=annotation, message="the policy holds for every pod")
    for number in range(20):
        node["metadata"]["labels"][f"cloud.example.com/label-{number}"] = _digest(name, number)[:20]
    node["spec"] = {"podCIDR": "198.51.100.0/24", "providerID": _digest(name)}
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), "2026-01-01T00:00:00Z")
    node["status"]["conditions"] += [
        {"type": f"Pressure{number}", "status": "False", "message": "all is well " * 4, **times}
        for number in range(8)
    ]
    node["status"]["nodeInfo"] = {f"fact{number}": _digest(name, number) for number in range(10)}
    node["metadata"]["managedFields"] = _managed_fields(node)
    node["status"]["images"] = [_image(name, number) for number in range(_IMAGES)]
    return node


def _image(node: str, number: int) -> Json:
    repository = f"registry.example.com/some-department/some-team/service-{number}"
    names = [f"{repository}@sha256:{_digest(node, number)}", f"{repository}:v1.{number}.0"]
    return {"names": names, "sizeBytes": 123456789}


_POD_FIELDS = _managed_fields(json.loads(_CAPTURED))


def _like_captured(made: Json) -> Json:
    """Lay a pod over a captured one, with a token's volume of its own."""
    token = f"kube-api-access-{_digest(made['metadata'])[:5]}"
    pod: Json = json.loads(_CAPTURED.replace("kube-api-access-gbx99", token))
    del pod["spec"]["runtimeClassName"]
    [container] = made["spec"]["containers"]
    pod["spec"] |= made["spec"] | {"containers": [pod["spec"]["containers"][0] | container]}
    pod["metadata"] |= made["metadata"]
    pod["status"]["containerStatuses"][0]["name"] = container["name"]
    pod["metadata"]["managedFields"] = _POD_FIELDS
    return pod


def _fill(api: StandInApi) -> None:
    names = [f"node-{number:04}" for number in range(_NODES)]
    annotations = dict.fromkeys(names, objects.report())
    for number in range(_WORKLOADS):
        name, namespace = f"app-{number}", f"team-{number % _NAMESPACES}"
        is_refused = number < _REFUSED
        api.add(objects.controller("ReplicaSet", f"{name}-1", f"Deployment/{name}", namespace))
        for replica in range(_REPLICAS):
            pod, node = f"{name}-1-{replica}", names[(number * _REPLICAS + replica) % _NODES]
            main, owner = {"image": name}, f"ReplicaSet/{name}-1"
            made = objects.pod(pod, node, owner, main, namespace, hostPID=is_refused)
            api.add(_like_captured(made))
            if is_refused:
                finding = objects.refused(pod, "gates.host-pid", namespace=namespace)
                annotations[node] = objects.report(finding)
    agents = objects.daemon_set()
    nodes = [_node(name, annotations[name]) for name in names]
    pods = [_like_captured(objects.agent(agents, name)) for name in names]
    api.add(agents, *nodes, *pods)
    sizes = [len(json.dumps(one, separators=(",", ":"))) / 1000 for one in (nodes[0], pods[0])]
    print(f"In the stand-in API server a Node has {sizes[0]:.0f} kB, and a pod {sizes[1]:.0f}")


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _measure(api: StandInApi, work: Path, *flags: str) -> tuple[float, str]:
    env = {"KUBECONFIG": str(work / "kubeconfig")}
    quietly = ["/bin/sh", "-c", 'exec "$@" >/dev/null', "-", str(OCIWRAP), "status", *flags]
    seconds = medians({"": Command([*quietly], env)}, _ROUNDS)[""] / 1000
    meter = build_peak_meter(work)
    api.requests.clear()
    before = _cpu_seconds_of_children()
    peak = int(subprocess.check_output([str(meter), *quietly], env=env)) * 1024 / 1e6
    cpu = _cpu_seconds_of_children() - before
    return seconds, f"{cpu:.1f} s of CPU, {peak:.0f} MB, {len(api.requests)} requests"


def compare(work: Path) -> None:
    with open_stand_in_api(make_certificate(work)) as api:
        _fill(api)
        (work / "kubeconfig").write_text(json.dumps(api.kubeconfig()))
        seconds, detail = _measure(api, work)
        report(f"status of {_NODES} nodes", seconds, "seconds", _MOST_SECONDS, detail)
        seconds, detail = _measure(api, work, "--policy=pss-baseline")
        print(f"With --policy, for {_WORKLOADS * _REPLICAS} pods: {seconds:.2f} seconds, {detail}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        compare(Path(directory))
