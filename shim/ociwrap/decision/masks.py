"""Masks on the devices below a bind that no device rule can deny.

With them, monitoring agents keep the host's /, and a chroot can be bound with its /dev.
"""

from __future__ import annotations

from ociwrap.base.errors import shorten, summarise
from ociwrap.base.lean import is_within
from ociwrap.decision.device_scope import DeviceScope
from ociwrap.decision.findings import Remedy
from ociwrap.host.host import unless_absent
from ociwrap.linux.devices import TERMINALS, UNDENIABLE
from ociwrap.oci import access
from ociwrap.oci.access import destination, items, lookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.decision.exposure import Place
    from ociwrap.linux.devices import Devices
    from ociwrap.oci.types import Mount, Spec

_, _CONSOLE, _TUN = UNDENIABLE
_NODES = {"/console": _CONSOLE, "/net/tun": _TUN}
_SHOWN = 8


def mask_or_reject(case: Case, mount: Mount, source: Place, nested: list[Place]) -> bool:
    """Mask what the places below a bind expose. Return whether the caller is to remove the bind."""
    scope, path, name = case.shared(DeviceScope), case.mount_path(mount), shorten(source.names[0])
    exposed = {at: one for at, one in _undeniable(mount, nested) if not scope.allows(one)}
    needed = list(dict.fromkeys(exposed.values()))
    if exposed and _propagates_to_host(case.spec, mount.get("options") or []):
        what = f"a shared bind of the host's {name}, "
        what += "where a mask would also cover the host's terminals,"
        return scope.reject("devices.bind", path, what, needed)
    if exposed and _may_be_diverted(case, mount):
        what = f"the bind of {name}, with terminals, at a path where a link could make a mask miss,"
        return scope.reject("devices.bind", path, what, needed)
    message = f"the host's {name} holds its devices; the cgroup denies those not allowed"
    case.warn("devices.bind-directory", path, message)
    masked = set(items(case.spec, "linux.maskedPaths"))
    if masks := [mask for mask in exposed if mask not in masked]:
        access.ensure(case.spec, "linux.maskedPaths", []).extend(masks)
        remedy = Remedy("devices.allow", [devices.numbers for devices in needed])
        message = f"masked {summarise(masks, _SHOWN)}, which no cgroup rule can deny"
        case.edit("devices.mask", path, message, remedy)
    return False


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


def _may_be_diverted(case: Case, mount: Mount) -> bool:
    """Test whether a link, in the image or in a volume, may lie on the way to the bind.

    The runtime lays masks last and skips a path that is absent, so a later mount over such a link
    would leave the bind in place and unmasked.
    """
    mounts, host = items(case.spec, "mounts"), case.host
    earlier = mounts[: next(index for index, other in enumerate(mounts) if other is mount)]
    volumes = [
        other
        for other in filter(access.is_bind, earlier)
        if host.is_directory(access.bind_sources(other, host.bundle)[0])
    ]
    if destination(mount).count("/") == 1:  # no volume can lie on the way to this
        volumes = []
    image = unless_absent(host.open_tree, access.root_path(case.spec, host.bundle))
    tops = {destination(volume) for volume in volumes}
    for one in (*volumes, mount):
        parts = destination(one).split("/")
        way = ["/".join(parts[:length]) for length in range(2, len(parts) + 1)]
        if ".." in one["destination"].split("/") or not tops.isdisjoint(way[:-1]):
            return True
        if image and any(unless_absent(image.is_link, step) for step in way):
            return True
    return False
