"""The gates on mounts through which a container reaches the host's kernel or mount table."""

from __future__ import annotations

from ociwrap.base.lean import clean_path, is_within
from ociwrap.decision.exposure import exposed_by
from ociwrap.decision.findings import Remedy
from ociwrap.oci import access
from ociwrap.oci.access import items, lookup
from ociwrap.steps.gates.namespaces import is_in_host_user_namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Final, Literal

    from ociwrap.decision.case import Case
    from ociwrap.decision.types import RuleId
    from ociwrap.oci.types import Mount

    PathList = Literal["linux.maskedPaths", "linux.readonlyPaths"]


_PROC_GATE: Final = "gates.unmasked-proc"
_USERS_PROC_GATE: Final = "gates.unmasked-proc-in-user-namespace"
_SHARED = ("shared", "rshared")
# Root reaches hardware or the whole kernel through these, some with no capability at all.
_TO_MASK = ("/proc/kcore",)
_TO_PROTECT = ("/proc/bus", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger")


def judge_propagation(case: Case) -> None:
    """Refuse shared propagation, of a mount or of the root."""
    if case.settings["gates.shared-mounts"]:
        return
    paths = [
        case.mount_path(mount)
        for mount in items(case.spec, "mounts")
        if any(option in _SHARED for option in mount.get("options") or ())
    ]
    if lookup(case.spec, "linux.rootfsPropagation") in _SHARED:
        paths.append("linux.rootfsPropagation")
    for path in paths:
        message = "lets the container's mounts spread to the host"
        case.refuse("gates.shared-mounts", path, message, Remedy("gates.shared-mounts", True))


def judge_proc(case: Case) -> None:
    """Refuse a /proc through which root could reach the host's kernel."""
    is_cri_os_sandbox = case.subject.is_sandbox and case.subject.is_cri_os
    if case.settings[_PROC_GATE] and case.settings[_USERS_PROC_GATE] and not is_cri_os_sandbox:
        return
    gate: Final = _PROC_GATE if is_in_host_user_namespace(case) else _USERS_PROC_GATE
    would_be_root = gate == _PROC_GATE and not case.settings["gates.privileged"]
    if is_cri_os_sandbox and (would_be_root or not case.settings[gate]):
        # CRI-O masks nothing there, and the pod's containers reach its /proc through its pid.
        add_paths(case, "gates.unmasked-proc", "linux.maskedPaths", _TO_MASK)
        add_paths(case, "gates.unmasked-proc", "linux.readonlyPaths", _TO_PROTECT)
    if case.settings[gate]:
        return
    case.needs_sources()
    remedy = Remedy(gate, True)
    for mount in items(case.spec, "mounts"):
        with case.reading(path := case.mount_path(mount)):
            if message := _exposure(case, mount):
                case.refuse("gates.unmasked-proc", path, message, remedy)


def add_paths(case: Case, rule_id: RuleId, field: PathList, paths: Sequence[str]) -> None:
    """Add to the masked or the read-only paths those that are not among them yet."""
    present = set(map(clean_path, items(case.spec, field)))
    if added := [path for path in paths if path not in present]:
        access.ensure(case.spec, field, []).extend(added)
        case.edit(rule_id, field, f"added {', '.join(added)}")


def _exposure(case: Case, mount: Mount) -> str | None:
    if access.is_bind(mount):
        if not (places := [place for place in exposed_by(case, mount) if place.kind == "proc"]):
            return None
        from ociwrap.decision.masks import mask_sub_paths

        places = mask_sub_paths(case, mount, places)
        return "binds the host's /proc, with nothing masked" if places else None
    if mount.get("type") != "proc":
        return None
    if access.destination(mount) != "/proc":
        return "mounts a second /proc, with nothing masked"
    masked = [clean_path(path) for path in items(case.spec, "linux.maskedPaths")]
    protected = masked + [clean_path(path) for path in items(case.spec, "linux.readonlyPaths")]
    exposed = [
        path
        for paths, covers in ((_TO_MASK, masked), (_TO_PROTECT, protected))
        for path in paths
        if not any(is_within(path, cover) for cover in covers)
    ]
    return f"leaves {', '.join(exposed)} open" if exposed else None
