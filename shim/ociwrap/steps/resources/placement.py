"""The options under `resources` that say where a container's cgroup is."""

from __future__ import annotations

from ociwrap.base.lean import clean_path
from ociwrap.decision.case import Case
from ociwrap.decision.resource_options import FORCE, Options
from ociwrap.host import cgroups
from ociwrap.oci.access import assign, items, lookup, namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.oci.types import Namespace

_PATH: Final = "linux.cgroupsPath"
_NOT_LIMITS: Final = ("cgroup-manager", "cgroupns", "oom-score-adj", "kernel-memory")


def place_cgroup(case: Case) -> None:
    """Choose the cgroup's namespace, manager and parent, and warn if no limit can hold there."""
    case.shared(Options).attempt(_place_and_warn)


def _place_and_warn(options: Options) -> None:
    if "kernel-memory" in options:
        options.ignore("kernel-memory", "the kernel and the runtimes no longer limit it")
    options.has_cgroup = _place(options)
    limits = [option for option in options.defaults | options.forced if option not in _NOT_LIMITS]
    if limits and not options.has_cgroup:
        options.ignore(", ".join(limits), "the container has no cgroup manager")


def _place(options: Options) -> bool:
    """Return whether the container then has a cgroup that can hold limits."""
    _choose_namespace(options)
    spec, manager = options.case.spec, cgroups.manager(options.case.spec, options.case.host)
    chosen = options.choose("cgroup-manager", is_stated=False)
    if chosen and chosen[1] == "none":
        if options.in_pod or not options.case.is_rootless():
            options.reject('cgroup-manager "none"', "is for rootless containers only; remove it")
        elif lookup(spec, _PATH):
            del spec["linux"]["cgroupsPath"]
            options.case.edit(chosen[0], _PATH, "removed, since the cgroup manager is none")
        return False
    if manager != "none":
        _choose_parent(options, manager)
    return manager != "none"


def _choose_namespace(options: Options) -> None:
    found = namespace(options.case.spec, "cgroup")
    chosen = options.choose("cgroupns", is_stated=found is not None)
    if not chosen:
        return
    rule_id, mode = chosen
    own: list[Namespace] = [{"type": "cgroup"}] if mode == "private" else []
    entries = items(options.case.spec, "linux.namespaces")
    if [entry for entry in entries if entry["type"] == "cgroup"] != own:
        others = [entry for entry in entries if entry["type"] != "cgroup"]
        assign(options.case.spec, "linux.namespaces", others + own)
        options.case.edit(rule_id, "linux.namespaces", f"set cgroupns to {mode}")


def _choose_parent(options: Options, manager: str) -> None:
    stated = lookup(options.case.spec, _PATH) or ""
    chosen = options.choose("cgroup-parent", is_stated=bool(stated))
    if not chosen:
        return
    rule_id, parent = chosen
    container_id = options.case.host.container_id
    if options.in_pod:
        if rule_id == FORCE:
            options.ignore("cgroup-parent", "the kubelet owns a pod's cgroup")
        return
    if manager == "cgroupfs":
        path = clean_path(f"{parent}/{container_id}")
        path = path if parent.startswith("/") else path[1:]
    elif parent.endswith(".slice") and parent != ".slice" and not {"/", ":"} & set(parent):
        # An engine finds its scope by the name that it gave it.
        path = f"{parent}:{stated.partition(':')[2] or 'nerdctl:' + container_id}"
    else:
        options.reject("cgroup-parent", f'"{parent}" must have the form NAME.slice under systemd')
        return
    if path != stated:
        assign(options.case.spec, _PATH, path)
        options.case.edit(rule_id, _PATH, f"set to {path}")
