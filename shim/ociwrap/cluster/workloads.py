"""Gathers what was found of single pods by the workload that makes them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ociwrap.cluster.api import Api
from ociwrap.cluster.objects import JOBS, MIRROR, PODS, REPLICA_SETS, Metadata, Object, Resource

# With more than these, one list of the whole cluster takes fewer requests.
_MOST_NAMESPACES = 20
_NAMESPACE = re.compile("[a-z0-9-]{1,63}")
# The kinds that are usually made by another: a Deployment or its like, and a CronJob.
_INTERMEDIATE = {"ReplicaSet": REPLICA_SETS, "Job": JOBS}


class Name(NamedTuple):
    namespace: str
    name: str


class Workload(NamedTuple):
    namespace: str
    kind: str
    name: str


class Finding(NamedTuple):
    handler: str
    node: str
    pod: Name
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class WorkloadFinding:
    handler: str
    workload: Workload
    pods: list[str]
    nodes: list[str]
    reasons: list[str]


def workloads_of(api: Api, pods: set[Name], known: dict[Name, Workload]) -> dict[Name, Workload]:
    """Find each pod's workload. `known` has the nearest owner of some that were read already."""
    nearest = {pod: known[pod] for pod in pods if pod in known}
    for name, metadata in _metadata(api, PODS, pods - nearest.keys()):
        nearest[name] = nearest_owner(metadata)
    above: dict[Workload, Workload] = {}
    for kind, resource in _INTERMEDIATE.items():
        wanted = {Name(one.namespace, one.name) for one in nearest.values() if one.kind == kind}
        for (namespace, own_name), metadata in _metadata(api, resource, wanted):
            if owner := metadata.owner:
                top = Workload(namespace, owner.kind, owner.name)
                above[Workload(namespace, kind, own_name)] = top
    # A pod that was deleted by force may still run, and its node's condition still counts it.
    unlisted = {pod: Workload(pod.namespace, "UnlistedPod", pod.name) for pod in pods}
    return unlisted | {pod: above.get(owner, owner) for pod, owner in nearest.items()}


def nearest_owner(pod: Metadata) -> Workload:
    owner = pod.owner
    if MIRROR in pod.annotations:  # the kubelet puts its node's name after the manifest's
        name = pod.name.removesuffix(f"-{owner.name}") if owner else pod.name
        return Workload(pod.namespace, "StaticPod", name)
    if owner:
        return Workload(pod.namespace, owner.kind, owner.name)
    return Workload(pod.namespace, "Pod", pod.name)


def _metadata(api: Api, resource: Resource, wanted: set[Name]) -> Iterable[tuple[Name, Metadata]]:
    # A node may have made a namespace up, and this goes into a path.
    namespaces = sorted(filter(_NAMESPACE.fullmatch, {name.namespace for name in wanted}))
    for namespace in namespaces if len(namespaces) <= _MOST_NAMESPACES else [""]:
        for found in api.each(resource, Object, namespace):
            name = Name(found.metadata.namespace, found.metadata.name)
            if name in wanted:
                yield name, found.metadata


def by_workload(findings: list[Finding], workloads: dict[Name, Workload]) -> list[WorkloadFinding]:
    groups: dict[tuple[str, Workload], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.handler, workloads[finding.pod]].append(finding)
    return [
        WorkloadFinding(
            handler,
            workload,
            pods=sorted({one.pod.name for one in group}),
            nodes=sorted({one.node for one in group}),
            reasons=sorted({reason for one in group for reason in one.reasons}),
        )
        for (handler, workload), group in sorted(groups.items())
    ]
