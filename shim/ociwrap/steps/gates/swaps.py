"""A bind's source or destination that is swapped for a link after it was judged.

The runtime follows both paths again, and a pod that can write on the way decides where they then
lead. So the launcher compares the container's mounts with the judged ones before its program runs.
"""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.base.globs import can_be_written
from ociwrap.base.lean import clean_path
from ociwrap.decision.exposure import exposed_by
from ociwrap.oci.access import ensure, items, namespace
from ociwrap.steps.gates.binds import foreign_binds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.decision.exposure import Place
    from ociwrap.oci.types import Mount

# With these a runtime makes no new mount, or binds a link itself. No pod can ask for one.
_UNCHECKED = frozenset(("remount", "copy-symlink", "src-nofollow", "dest-nofollow"))
_TIMEOUT_SECONDS = 60


def plan_mount_checks(case: Case) -> None:
    """Choose the binds to compare. `run` has no `start` at which to do that, so it gets a hook."""
    found = namespace(case.spec, "mount")
    if case.asked.command == "restore" or (found and found[1].get("path")):
        return  # the runtime mounts nothing
    kept = set(map(id, items(case.spec, "mounts")))
    for mount in case.shared(foreign_binds):
        if id(mount) in kept and _UNCHECKED.isdisjoint(mount.get("options") or ()):
            with case.reading(case.mount_path(mount)):
                _settle_source(case, mount)
                case.plan.checked_mounts.append(mount)
    is_enforced = case.settings["mode"] == "enforce"  # in audit mode, nobody is told of a hook
    if case.plan.checked_mounts and case.asked.command == "run" and is_enforced:
        # The hook may come too early to see whether these end up read-only.
        case.plan.guarded_mounts += case.plan.kept_read_only
        hook = case.host.start_hook()
        hook["timeout"] = _TIMEOUT_SECONDS
        ensure(case.spec, "hooks.createRuntime", []).append(hook)
        message = "added a hook that compares the mounts with those that were judged"
        case.edit("binds.hook", "hooks.createRuntime", message)


def _settle_source(case: Case, mount: Mount) -> None:
    """Name the judged source outright, where the comparison could not tell it from another.

    runc and crun may read a relative source differently. And a runtime makes mounts of the kernel's
    filesystems by itself, one of which could pass for a bind whose link has been swapped.
    """
    source, *others = (place for place in exposed_by(case, mount) if not place.relative)
    given = case.host.mount_table().holder(clean_path(mount.get("source") or ""))
    is_direct = given and source.host_mount and given.filesystem == source.host_mount.filesystem
    if not (others or (_is_the_kernels(source) and not is_direct)):
        return
    if source.real.startswith("/") and can_be_written(source.real):
        mount["source"] = source.real
        message = f"named its source {shorten(source.real)} outright, in place of a link"
        case.edit("binds.source", case.mount_path(mount), message)


def _is_the_kernels(place: Place) -> bool:
    return place.kind != "files" or bool(place.host_mount and place.host_mount.type == "mqueue")
