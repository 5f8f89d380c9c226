"""Finds the objects that make pods among a file's documents."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from ociwrap.base.errors import shorten
from ociwrap.base.yaml_tree import Fault
from ociwrap.manifests.documents import read_objects
from ociwrap.manifests.fields import Field

# Stands for what Kubernetes makes up in a pod's name.
_RANDOM = "xxxxx"
_LONGEST_PREFIX = 58
_APPS = ("apps", "extensions")
# Each kind's API groups, the path of its pod, and what its pods' names have after its own.
_KINDS = {
    "Pod": (("",), "", ""),
    "PodTemplate": (("",), "template", _RANDOM),
    "ReplicationController": (("",), "spec.template", _RANDOM),
    "ReplicaSet": (_APPS, "spec.template", _RANDOM),
    "DaemonSet": (_APPS, "spec.template", _RANDOM),
    "Deployment": (_APPS, "spec.template", f"{_RANDOM * 2}-{_RANDOM}"),
    "StatefulSet": (_APPS, "spec.template", "0"),
    "Job": (("batch",), "spec.template", _RANDOM),
    "CronJob": (("batch",), "spec.jobTemplate.spec.template", f"00000000-{_RANDOM}"),
}
_BY_LOWER_CASE = {kind.lower(): kind for kind in _KINDS}


@dataclass(frozen=True)
class Workload:
    kind: str
    namespace: str  # empty if the manifest gives none
    name: str
    top: Field
    pod: Field  # the Pod itself, or its template
    known_name: str  # as much of a pod's name as the manifest tells
    made_up_name: str  # the rest of it


@dataclass(frozen=True)
class PassedOver:
    """An object that makes no Linux pod by itself."""

    kind: str


def read_workloads(text: str) -> Iterator[Workload | PassedOver | Fault]:
    """Yield what each object is. Other YAML, such as a chart's values, gives nothing."""
    for tree in read_objects(text):
        if isinstance(tree, Fault):
            yield tree
            continue
        # Each with the kind and version that its list implies.
        pending = [(Field(tree), "", "")]
        while pending:
            top, kind, version = pending.pop()
            try:
                if top.is_list:
                    pending += [(item.as_top(), kind, version) for item in reversed(top.items())]
                elif top.is_mapping:
                    kind, version = top["kind"].text() or kind, top["apiVersion"].text() or version
                    if top["items"].is_list and kind.removesuffix("List") in ("", *_KINDS):
                        pending.append((top["items"], kind.removesuffix("List"), version))
                    if kind or top["spec"] or top["metadata"]:
                        yield from _recognise(top, kind, version)
            except Fault as fault:
                yield fault


def _recognise(top: Field, kind: str, version: str) -> Iterator[Workload | PassedOver]:
    if not kind:
        top["kind"].required()
    if not (proper := _BY_LOWER_CASE.get(kind.lower())):
        if "." not in version and _has_pod(top):  # no other built-in kind has one
            remedy = f"use one of {', '.join(_KINDS)}"
            raise top["kind"].fault(f'is "{shorten(kind)}", which makes no pod; {remedy}')
        yield PassedOver(kind)
        return
    groups, path, suffix = _KINDS[proper]
    group = (version or top["apiVersion"].required().text()).rpartition("/")[0]
    if "." in group:  # a custom resource of the same name
        yield PassedOver(f"{kind}.{group}")
        return
    if kind != proper:
        raise top["kind"].fault(f'is "{shorten(kind)}"; spell it {proper}')
    if group not in groups:
        raise top["apiVersion"].fault(f"is not a {kind}'s; write {groups[0]}/v1".replace(" /", " "))
    pod = reduce(Field.__getitem__, filter(None, path.split(".")), top).required()
    if pod["spec"]["os"]["name"].text() == "windows":
        yield PassedOver(f"Windows {kind}")
        return
    metadata = top["metadata"]
    if metadata["generateName"].text() and not metadata["name"].text():
        name = known = metadata["generateName"].text()
        suffix = f"{_RANDOM}-{suffix}".rstrip("-")
    else:
        name = metadata["name"].required().text()
        known = f"{name}-" if suffix else name
    known = known[:_LONGEST_PREFIX] if suffix.endswith(_RANDOM) else known
    yield Workload(kind, metadata["namespace"].text(), name, top, pod, known, suffix)


def _has_pod(top: Field) -> bool:
    spec = top["spec"]
    return spec.is_mapping and any(spec[key] for key in ("containers", "template", "jobTemplate"))
