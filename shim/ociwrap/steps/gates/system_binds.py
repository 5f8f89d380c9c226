"""The gate on binds of the node's system, of other pods' files, and of all that ociwrap trusts."""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.base.globs import can_be_written, covers, is_pattern, literal
from ociwrap.base.lean import is_within
from ociwrap.decision.exposure import (
    exposed_by,
    is_writable,
    make_read_only,
    name_to_list,
    obstacle_to_read_only,
    real_source,
)
from ociwrap.decision.findings import Remedy
from ociwrap.decision.node_places import NodePlaces
from ociwrap.oci.access import is_read_only
from ociwrap.steps.gates.binds import foreign_binds
from ociwrap.steps.gates.privilege import is_a_users_own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.decision.exposure import Place
    from ociwrap.oci.types import Mount

_JUDGED = ("files", "proc")
_RECEIVING = ("slave", "rslave", "shared", "rshared")


def judge_system_binds(case: Case) -> None:
    """Refuse each bind that holds a place of the system or lies within one."""
    if is_a_users_own(case):
        return
    case.needs_sources()
    for mount in case.shared(foreign_binds):
        with case.reading(case.mount_path(mount)):
            _judge(case, mount)


def _judge(case: Case, mount: Mount) -> None:
    node, places = case.shared(NodePlaces), exposed_by(case, mount)
    granted = _granted_mode(case, places[0])
    if granted == "rw":
        return
    # A grant covers all that is below it. Devices, sysfs and cgroups have other gates.
    for place in places[:1] if granted and is_read_only(mount) else places:
        # What `ro` leaves writable below a source is made read-only further down.
        mode = "rw" if not is_read_only(mount) and is_writable(case, mount, place) else "ro"
        is_judged = place.kind in _JUDGED and _granted_mode(case, place) not in (mode, "rw")
        if is_judged and (fault := node.fault(place, mode == "rw")):
            from ociwrap.decision.given_binds import was_given

            if not was_given(case, mount):
                hint = "; mount it read-only" if mode == "rw" and _may_be_read(node, places) else ""
                _refuse(case, mount, place, mode, fault + hint)
            return
    if is_read_only(mount):
        _keep_read_only(case, mount, places, is_granted=bool(granted))


def _may_be_read(node: NodePlaces, places: list[Place]) -> bool:
    return not any(node.fault(one, is_writable=False) for one in places if one.kind in _JUDGED)


def _keep_read_only(case: Case, mount: Mount, places: list[Place], is_granted: bool) -> None:
    """If a bind is admitted only because it is read-only, see that all of it is, and stays so."""

    def must_be_read_only(place: Place) -> bool:
        if place.kind in ("devices", "terminals") or _granted_mode(case, place) == "rw":
            return False
        return place.is_kernels or bool(case.shared(NodePlaces).fault(place, is_writable=True))

    if not any(map(must_be_read_only, places)):
        return
    case.plan.kept_read_only.append(mount)
    if not is_granted and any(option in _RECEIVING for option in mount["options"]):
        _make_private(case, mount, places[0])
    # The privilege gate has seen to sysfs and cgroups.
    writable = (one for one in places if not one.is_kernels and is_writable(case, mount, one))
    place = next(filter(must_be_read_only, writable), None)
    if place and not make_read_only(case, mount, place):
        fault = f"has a mount below it that only rro would cover, and {obstacle_to_read_only(case)}"
        _refuse(case, mount, place, "rw", fault)


def _make_private(case: Case, mount: Mount, place: Place) -> None:
    mount["options"] = [one for one in mount["options"] if one not in _RECEIVING] + ["rprivate"]
    name = shorten(place.names[0])
    message = f"made private: what the host mounts below {name} later would arrive writable"
    remedy = _remedy(mount, place, "ro")
    case.edit("binds.private", case.mount_path(mount), message, remedy)


def _granted_mode(case: Case, place: Place) -> str:
    """Return "rw", "ro" or nothing. An entry may name a place through a link, as /lib/modules."""
    modes = set()
    for entry in case.settings["gates.allow-system-binds"]:
        pattern, _, mode = entry.rpartition(":")
        real = None if is_pattern(pattern) else real_source(case.host, pattern)
        if any(covers([pattern], name) or (real and is_within(name, real)) for name in place.names):
            modes.add(mode)
    return max(modes, default="")


def _refuse(case: Case, mount: Mount, place: Place, mode: str, fault: str) -> None:
    what = f"binds the host's {shorten(place.names[0])}" + (" writable" if mode == "rw" else "")
    remedy = _remedy(mount, place, mode)
    case.refuse("gates.system-binds", case.mount_path(mount), f"{what}, which {fault}", remedy)


def _remedy(mount: Mount, place: Place, mode: str) -> Remedy | None:
    name = name_to_list(mount, place)
    if not (name.startswith("/") and can_be_written(name)):
        return None
    remedy = Remedy("gates.allow-system-binds", [f"{literal(name)}:{mode}"])
    remedy.mark(as_root=True)
    return remedy
