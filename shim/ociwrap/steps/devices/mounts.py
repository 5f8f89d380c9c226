"""Mounts that lead to devices: binds of device nodes or of their directories, and disks."""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.base.lean import is_within, join_path
from ociwrap.decision.device_scope import DeviceScope
from ociwrap.decision.exposure import exposed_by, real_source
from ociwrap.decision.findings import Remedy
from ociwrap.host.host import Unreadable
from ociwrap.linux.devices import ALWAYS_OPEN, EVERYTHING, TERMINALS, UNDENIABLE, Devices, DeviceSet
from ociwrap.oci import access
from ociwrap.oci.access import destination, items, lookup
from ociwrap.oci.device_rules import granted_by

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.oci.types import Mount, Spec

# These ignore their source, which engines fill with any word.
_VIRTUAL_FILESYSTEMS = ("proc", "sysfs", "tmpfs", "devpts", "mqueue", "cgroup", "cgroup2")
_WITH_NODES = ("devices", "terminals")
_UNDENIABLE = DeviceSet(UNDENIABLE)
# What an engine leaves out when the pod mounts something over /dev.
_OWN_DEV = (
    ("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
    ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
    ("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777,size=65536k"),
    ("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
)


def filter_mounts(case: Case) -> None:
    """Remove or refuse each of the bundle's mounts that leads to a device that is not allowed."""
    is_filtering = case.shared(DeviceScope).is_filtering
    if is_filtering:
        case.needs_sources()
    stripped = {}
    for mount in filter(case.is_from_input, list(items(case.spec, "mounts"))):
        sources = access.bind_sources(mount, case.host.bundle)
        try:
            if any(_strips(case, mount, source) for source in sources):
                stripped[id(mount)] = destination(mount)
        except Unreadable as error:
            if is_filtering:
                case.cannot_judge(case.mount_path(mount), error)
    if stripped:
        case.spec["mounts"] = [mount for mount in case.spec["mounts"] if id(mount) not in stripped]
    if "/dev" in stripped.values():
        _restore_own_dev(case.spec)


def _strips(case: Case, mount: Mount, source: str) -> bool:
    scope, host = case.shared(DeviceScope), case.host
    if not access.is_bind(mount):
        return scope.is_filtering and _strips_filesystem(case, mount, source)
    if device := host.device(real_source(host, source)):
        return _strips_node(case, mount, device)
    places = exposed_by(case, mount)
    with_nodes = [place for place in places if place.kind in _WITH_NODES]
    if any(not place.relative for place in with_nodes):
        real = real_source(host, source)
        return host.is_directory(real) and _strips_directory(case, mount, real)
    if not (with_nodes and scope.is_filtering):
        return False
    from ociwrap.decision.masks import mask_or_reject

    return mask_or_reject(case, mount, places[0], with_nodes)


def _strips_filesystem(case: Case, mount: Mount, source: str) -> bool:
    """Judge a mount that is no bind. The runtime makes it before the device rules are in force."""
    scope, path, kind = case.shared(DeviceScope), case.mount_path(mount), mount.get("type")
    if kind == "devtmpfs":
        return scope.reject("devices.mount", path, "a devtmpfs, with every host node,", EVERYTHING)
    device = None if kind in _VIRTUAL_FILESYSTEMS else case.host.device(source)
    if not device or device.kind != "b":
        return False
    needed = device.with_access("r" if access.is_read_only(mount) else "rw")
    if not needed.without_access(scope.access_to(device)).access:
        return False
    return scope.reject("devices.mount", path, f"the disk {source} ({device.numbers})", [needed])


def _strips_node(case: Case, mount: Mount, device: Devices) -> bool:
    scope, path = case.shared(DeviceScope), case.mount_path(mount)
    what = f"the bind of {shorten(mount['source'])} ({device.numbers})"
    needed = device.with_access("r") if access.is_read_only(mount) else device
    if scope.bind_access(device):
        _make_usable(case, mount, mount["source"], device)
        _replace_if_closed_to_user(case, mount, device)
    elif scope.is_filtering and not scope.allows(device):
        return scope.reject("devices.bind", path, what, [needed], "devices.allow-bind")
    elif not _can_open(case.spec, device):
        message = f"{what} cannot be opened: no cgroup rule allows it"
        remedy = Remedy("devices.allow-bind", [needed.as_entry])
        case.warn("devices.bind-unusable", path, message, remedy)
    return False


def _can_open(spec: Spec, device: Devices) -> bool:
    granted = granted_by(items(spec, "linux.resources.devices"))
    return granted.opens(device) or ALWAYS_OPEN.opens(device)


def _make_usable(case: Case, mount: Mount, name: str, device: Devices) -> None:
    from ociwrap.decision.granting import grant_access

    scope = case.shared(DeviceScope)
    granted = device.with_access(scope.bind_access(device))
    scope.allow(granted)
    case.plan.host_nodes.setdefault(device.numbers, join_path(case.host.bundle, name))
    if grant_access(case, granted):
        message = f"made the bind of {shorten(name)} usable ({granted})"
        case.edit("devices.allow-bind", case.mount_path(mount), message)


def _replace_if_closed_to_user(case: Case, mount: Mount, device: Devices) -> None:
    """Put a device node in a bind's place, if the host's mode would keep the user out."""
    from ociwrap.decision.granting import grant_node

    status = case.host.stat(access.bind_sources(mount, case.host.bundle)[0])
    uid, target = lookup(case.spec, "process.user.uid"), destination(mount)
    if not uid or not status or status.st_mode & 0o006 == 0o006:
        return
    path = case.mount_path(mount)
    # Anywhere else, a device node would be left behind in the image or in a volume.
    if is_within(target, "/dev") and not case.binds_device_nodes:
        access.remove_mount(case.spec, mount)
        granted = device.with_access(case.shared(DeviceScope).bind_access(device))
        grant_node(case, granted, target, target)
        message = f"replaced the bind by a node at {target} that uid {uid} can open"
        case.edit("devices.allow-bind", path, message)
    else:
        mode = status.st_mode & 0o777
        message = f"the host's node has mode {mode:o}, which may keep uid {uid} out"
        case.warn("devices.bind-unusable", path, message)


def _strips_directory(case: Case, mount: Mount, source: str) -> bool:
    scope, host, path = case.shared(DeviceScope), case.host, case.mount_path(mount)
    nodes = host.devices_at(source)
    bindable = {name: device for name, device in nodes.items() if scope.bind_access(device)}
    denied = [d for name, d in nodes.items() if name not in bindable and not scope.allows(d)]
    if scope.is_filtering:
        exposed = [device for device in denied if _UNDENIABLE.opens(device)]
        if any(place.kind == "terminals" for place in exposed_by(case, mount)):
            exposed = [device for device in exposed if not TERMINALS.includes(device)]
            exposed += [] if scope.allows(TERMINALS) else [TERMINALS]
        if exposed:
            what = f"the bind of {shorten(source)}, with devices that no cgroup rule can deny,"
            return scope.reject("devices.bind", path, what, exposed)
        if denied:
            message = f"{shorten(source)} holds host devices; the cgroup denies those not allowed"
            case.warn("devices.bind-directory", path, message)
    for name, device in bindable.items():
        _make_usable(case, mount, name, device)
    return False


def _restore_own_dev(spec: Spec) -> None:
    for target, kind, options in _OWN_DEV:
        if not access.mounts_at(spec, target):
            access.insert_mount(spec, access.new_mount(target, kind, kind, options.split(",")))
