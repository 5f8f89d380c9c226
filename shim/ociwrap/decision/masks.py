"""Masks on what is mounted below a bind, which let a container keep the rest of that bind.

With them, monitoring agents keep the host's /, and a chroot can be bound with its /dev.
"""

from __future__ import annotations

from ociwrap.base.errors import shorten, summarise
from ociwrap.base.globs import can_be_written
from ociwrap.base.lean import is_within
from ociwrap.decision.device_scope import DeviceScope
from ociwrap.decision.findings import Remedy
from ociwrap.linux.devices import CONSOLE, TERMINALS, TUN
from ociwrap.oci import access
from ociwrap.oci.access import items, lookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.decision.exposure import Place
    from ociwrap.linux.devices import Devices
    from ociwrap.oci.types import Mount, Spec

_NODES = {"/console": CONSOLE, "/net/tun": TUN}
_SHOWN = 8


def mask_or_reject(case: Case, mount: Mount, source: Place, nested: list[Place]) -> bool:
    """Mask what the places below a bind expose. Return whether the caller is to remove the bind."""
    scope, path, name = case.shared(DeviceScope), case.mount_path(mount), shorten(source.names[0])
    is_shared = _propagates_to_host(case.spec, mount.get("options") or [])
    if is_shared and case.settings["gates.privileged"]:
        # No tenant's subPath is to cost a CSI driver its bind. It could open these anyway.
        nested = [place for place in nested if not place.is_in_sub_path]
    exposed = {at: one for at, one in _undeniable(mount, nested) if not scope.allows(one)}
    needed = list(dict.fromkeys(exposed.values()))
    if exposed and is_shared:
        what = f"a shared bind of the host's {name}, "
        what += "where a mask would also cover the host's terminals,"
        return scope.reject("devices.bind", path, what, needed)
    if not all(map(can_be_written, exposed)):
        what = f"the bind of {name}, with devices that no mask can name in UTF-8,"
        return scope.reject("devices.bind", path, what, needed)
    message = f"the host's {name} holds its devices; the cgroup denies those not allowed"
    case.warn("devices.bind-directory", path, message)
    if masks := _add_masks(case, mount, list(exposed)):
        remedy = Remedy("devices.allow", [devices.numbers for devices in needed])
        message = f"masked {summarise(masks, _SHOWN)}, which no cgroup rule can deny"
        case.edit("devices.mask", path, message, remedy)
    return False


def mask_sub_paths(case: Case, mount: Mount, places: list[Place]) -> list[Place]:
    """Mask the places that are pods' subPaths, and return the others.

    Refusing for these would let any tenant keep out every pod that binds the kubelet's directory.
    """
    paths = [place.path_in(mount) for place in places if place.is_in_sub_path]
    is_shared = _propagates_to_host(case.spec, mount.get("options") or [])
    if is_shared or not all(map(can_be_written, paths)):
        return places
    if masks := _add_masks(case, mount, paths):
        message = f"masked {summarise(masks, _SHOWN)}: a pod's subPath leads to the host's kernel"
        case.edit("gates.sub-path", case.mount_path(mount), message)
    return [place for place in places if not place.is_in_sub_path]


def _add_masks(case: Case, mount: Mount, paths: list[str]) -> list[str]:
    """Return those that were not masked already."""
    case.plan.guarded_mounts += [mount] if paths else []
    masked = set(items(case.spec, "linux.maskedPaths"))
    if masks := [path for path in paths if path not in masked]:
        access.ensure(case.spec, "linux.maskedPaths", []).extend(masks)
    return masks


def _undeniable(mount: Mount, places: list[Place]) -> list[tuple[str, Devices]]:
    """List those devices, each with its path in the container."""
    found = [(place.path_in(mount), TERMINALS) for place in places if place.kind == "terminals"]
    for place in places:
        shown = place.host_mount.root if place.host_mount else "/"
        found += [
            (place.path_in(mount) + node.removeprefix(shown.rstrip("/")), device)
            for node, device in _NODES.items()
            if place.kind == "devices" and is_within(node, shown)
        ]
    return found


def _propagates_to_host(spec: Spec, options: list[str]) -> bool:
    shared = ("shared", "rshared")
    if not access.namespace(spec, "mount") or any(option in shared for option in options):
        return True
    cut_off = "rprivate" in options or "rslave" in options
    return lookup(spec, "linux.rootfsPropagation") in shared and not cut_off
