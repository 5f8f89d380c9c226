"""The gates on mounts through which a container reaches the host's kernel or mount table."""

from __future__ import annotations

from ociwrap.host import Unreadable
from ociwrap.lean import clean_path, is_within
from ociwrap.spec import access
from ociwrap.spec.access import items, lookup
from ociwrap.steps.namespaces import is_in_host_user_namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


_SHARED = ("shared", "rshared")
# Root reaches hardware or the whole kernel through these, some with no capability at all.
_TO_MASK = ("/proc/kcore",)
_TO_PROTECT = ("/proc/bus", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger")


def judge_propagation(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    paths = [
        decision.mount_path(mount)
        for mount in items(spec, "mounts")
        if any(option in _SHARED for option in mount.get("options") or ())
    ]
    if lookup(spec, "linux.rootfsPropagation") in _SHARED:
        paths.append("linux.rootfsPropagation")
    for path in paths:
        message = "lets the container's mounts spread to the host"
        decision.refuse("gates.shared-mounts", path, message, "gates.shared-mounts = true")


def judge_proc(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    if not is_in_host_user_namespace(spec, host, decision):
        return
    for mount in items(spec, "mounts"):
        try:
            message = _exposure(spec, mount, host)
        except Unreadable as error:
            decision.cannot_judge(decision.mount_path(mount), error)
            continue
        if message:
            path, remedy = decision.mount_path(mount), "gates.unmasked-proc = true"
            decision.refuse("gates.unmasked-proc", path, message, remedy)


def _exposure(spec: Json, mount: Json, host: Host) -> str | None:
    if access.is_bind(mount):
        is_recursive = "rbind" in (mount.get("options") or ())
        reaches_proc = any(
            host.is_on_filesystem_of(source, "/proc")
            or (is_recursive and host.is_same_file(source, "/"))
            for source in access.bind_sources(mount, host.bundle)
        )
        return "binds the host's /proc, with nothing masked" if reaches_proc else None
    if mount.get("type") != "proc":
        return None
    if access.destination(mount) != "/proc":
        return "mounts a second /proc, with nothing masked"
    masked = [clean_path(path) for path in items(spec, "linux.maskedPaths")]
    protected = masked + [clean_path(path) for path in items(spec, "linux.readonlyPaths")]
    exposed = [
        path
        for paths, covers in ((_TO_MASK, masked), (_TO_PROTECT, protected))
        for path in paths
        if not any(is_within(path, cover) for cover in covers)
    ]
    return f"leaves {', '.join(exposed)} open" if exposed else None
