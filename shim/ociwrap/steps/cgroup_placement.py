"""The options under `resources` that say where a container's cgroup is."""

from __future__ import annotations

from ociwrap import cgroups
from ociwrap.lean import clean_path
from ociwrap.spec.access import assign, ensure, lookup, namespace
from ociwrap.steps.resource_options import FORCE, Options

_PATH = "linux.cgroupsPath"


def place_cgroup(options: Options) -> bool:
    """Returns whether the container has a cgroup that can hold limits."""
    _choose_namespace(options)
    spec, manager = options.spec, cgroups.manager(options.spec, options.host)
    chosen = options.choose("cgroup-manager", is_stated=False)
    if chosen and chosen[1] == "none":
        if options.in_pod or not cgroups.is_rootless(spec, options.host):
            options.reject('cgroup-manager "none"', "is for rootless containers only; remove it")
        elif lookup(spec, _PATH):
            del spec["linux"]["cgroupsPath"]
            options.decision.edit(chosen[0], _PATH, "removed, since the cgroup manager is none")
        return False
    if manager != "none":
        _choose_parent(options, manager)
    return manager != "none"


def _choose_namespace(options: Options) -> None:
    found = namespace(options.spec, "cgroup")
    chosen = options.choose("cgroupns", is_stated=found is not None)
    if not chosen:
        return
    rule, mode = chosen
    entries = ensure(options.spec, "linux.namespaces", []) if found or mode == "private" else []
    own = [{"type": "cgroup"}] if mode == "private" else []
    if [entry for entry in entries if entry["type"] == "cgroup"] != own:
        entries[:] = [entry for entry in entries if entry["type"] != "cgroup"] + own
        options.decision.edit(rule, "linux.namespaces", f"set cgroupns to {mode}")


def _choose_parent(options: Options, manager: str) -> None:
    stated = lookup(options.spec, _PATH) or ""
    chosen = options.choose("cgroup-parent", is_stated=bool(stated))
    if not chosen:
        return
    rule, parent = chosen
    container_id = options.host.container_id
    if options.in_pod:
        if rule == FORCE:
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
        assign(options.spec, _PATH, path)
        options.decision.edit(rule, _PATH, f"set to {path}")
