"""The allow-lists for the sources of bind mounts."""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.base.globs import covers, is_pattern
from ociwrap.base.lean import is_within
from ociwrap.decision.exposure import (
    exposed_by,
    is_systems_own,
    is_writable,
    make_read_only,
    name_to_list,
    obstacle_to_read_only,
    real_source,
)
from ociwrap.decision.findings import Remedy
from ociwrap.decision.own_files import OwnFiles
from ociwrap.host.host import Unreadable
from ociwrap.oci.access import is_bind, is_read_only, items

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from ociwrap.decision.case import Case
    from ociwrap.decision.exposure import Place
    from ociwrap.oci.types import Mount

    _ListKey = Literal["gates.allow-ro-binds", "gates.allow-rw-binds"]

# A request for a GPU, and what hostIPC brings. Nobody can swap them.
_USUAL_SOURCES = ("/dev/null", "/dev/shm")


def foreign_binds(case: Case) -> list[Mount]:
    """List the bundle's binds, but for the container's own files and two that engines make."""
    own, found = case.shared(OwnFiles), []
    for mount in filter(is_bind, items(case.spec, "mounts")):
        try:
            is_usual = mount.get("source") in _USUAL_SOURCES and len(exposed_by(case, mount)) == 1
            is_foreign = not (is_usual or own.has(mount))
        except Unreadable:  # the step that judges it says so
            is_foreign = True
        if is_foreign and case.is_from_input(mount):
            found.append(mount)
    return found


def has_bind_lists(case: Case) -> bool:
    lists = case.settings["gates.allow-ro-binds"], case.settings["gates.allow-rw-binds"]
    return lists != (None, None)


def judge_binds(case: Case) -> None:
    """Refuse each bind whose source is on neither allow-list. Setting one list closes both."""
    if not has_bind_lists(case):
        return
    if case.manifest and "/" not in (case.settings["gates.allow-rw-binds"] or ()):
        case.needs_sources()
        paths = map(case.mount_path, items(case.spec, "mounts"))
        case.manifest.needed_sources |= case.manifest.claims.intersection(paths)
    for mount in filter(is_bind, items(case.spec, "mounts")):
        with case.reading(case.mount_path(mount)):
            is_settled, below = False, []
            for place in exposed_by(case, mount):
                if not place.relative:
                    is_settled = _judge_source(case, mount, place)
                elif not (is_settled or _is_listed(case, "gates.allow-rw-binds", place)):
                    below.append(place)
            _judge_below(case, mount, [one for one in below if is_writable(case, mount, one)])


def _judge_source(case: Case, mount: Mount, place: Place) -> bool:
    """Judge a bind's own source. Return whether that also settles what is mounted below it."""
    is_filtering = case.settings["devices.on-violation"] != "keep"
    if place.real == "/dev/null" or (is_filtering and case.host.device(place.real)):
        return True  # the device filter judges these
    if case.shared(OwnFiles).has(mount) or _is_listed(case, "gates.allow-rw-binds", place):
        return True
    can_write = is_writable(case, mount, place)
    is_refused = can_write or not _is_listed(case, "gates.allow-ro-binds", place)
    if is_refused and _is_allocated(case, mount):
        return True
    if is_refused and _is_engines_own(case, mount, place):
        if not is_read_only(mount):
            return True
        is_refused = False  # but it is still held to its `ro`
    what = f"binds the host's {shorten(place.names[0])}"
    if can_write:
        _refuse(case, mount, "gates.allow-rw-binds", place, f"{what} writable")
        return True
    if is_refused:
        _refuse(case, mount, "gates.allow-ro-binds", place, what)
    case.plan.guarded_mounts.append(mount)
    return False


def _is_allocated(case: Case, mount: Mount) -> bool:
    """A device is of no use to a pod without the driver's files that come with it."""
    if not (case.subject.namespace and case.settings["devices.keep-allocated"]):
        return False
    from ociwrap.decision.given_binds import came_with_a_device

    return came_with_a_device(case, mount)


def _is_engines_own(case: Case, mount: Mount, place: Place) -> bool:
    from ociwrap.decision.engine_binds import is_added_by_engine

    return is_added_by_engine(case, mount, place.real)


def _judge_below(case: Case, mount: Mount, writable: list[Place]) -> None:
    # As the privilege gate does, so that opening that gate refuses nothing more.
    kernels = [place for place in writable if place.is_kernels]
    if kernels and make_read_only(case, mount, kernels[0]):
        return
    for place in writable:
        message = (
            f"leaves the mount at {shorten(place.names[0])} writable, as ro does "
            "without rro (recursiveReadOnly in a pod)"
        )
        if "rro" in (mount.get("options") or ()) and (obstacle := obstacle_to_read_only(case)):
            message += f", and {obstacle}"
        _refuse(case, mount, "gates.allow-rw-binds", place, message)


def _is_listed(case: Case, key: _ListKey, place: Place) -> bool:
    """An entry may lead through the system's own links, as /lib/modules does, and no others."""
    entries = case.settings[key] or []
    if any(covers(entries, name) for name in place.names):
        return True
    linked = (one for one in entries if is_systems_own(one) and not is_pattern(one))
    targets = (real_source(case.host, entry) for entry in linked)
    return any(is_within(name, target) for target in targets for name in place.names)


def _refuse(case: Case, mount: Mount, key: _ListKey, place: Place, message: str) -> None:
    from ociwrap.decision.node_places import NodePlaces

    if remedy := Remedy.listing(key, [name_to_list(mount, place)]):
        remedy.mark(bool(case.shared(NodePlaces).fault(place, key == "gates.allow-rw-binds")))
    case.refuse("gates.bind", case.mount_path(mount), message, remedy)
