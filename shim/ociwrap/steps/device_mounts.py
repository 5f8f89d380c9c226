"""Mounts that lead to devices: binds of nodes and of directories that hold them, and disks."""

from __future__ import annotations

from ociwrap.devices import (
    EVERYTHING,
    OCI_DEFAULTS,
    TERMINALS,
    UNDENIABLE,
    Devices,
    DeviceSet,
    granted_by,
)
from ociwrap.errors import shorten
from ociwrap.host import Unreadable
from ociwrap.lean import is_within, join_path
from ociwrap.spec import access
from ociwrap.spec.access import destination, items, lookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.spec.access import Json
    from ociwrap.steps.device_scope import Scope

# These ignore their source, which engines fill with any word.
_VIRTUAL_FILESYSTEMS = ("proc", "sysfs", "tmpfs", "devpts", "mqueue", "cgroup", "cgroup2")
_UNDENIABLE = DeviceSet(UNDENIABLE)
# What an engine leaves out when the pod mounts something over /dev.
_OWN_DEV = (
    ("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
    ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
    ("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777,size=65536k"),
    ("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
)


def filter_mounts(spec: Json, scope: Scope) -> None:
    stripped = {}
    for mount in filter(scope.decision.is_from_input, list(items(spec, "mounts"))):
        try:
            strip = any(
                _strips(spec, mount, source, scope)
                for source in access.bind_sources(mount, scope.host.bundle)
            )
        except Unreadable as error:
            if scope.is_filtering:
                scope.decision.cannot_judge(scope.decision.mount_path(mount), error)
            continue
        if strip:
            stripped[id(mount)] = destination(mount)
    if stripped:
        spec["mounts"] = [mount for mount in spec["mounts"] if id(mount) not in stripped]
    if "/dev" in stripped.values():
        _restore_own_dev(spec)


def _strips(spec: Json, mount: Json, source: str, scope: Scope) -> bool:
    host = scope.host
    if not access.is_bind(mount):
        return scope.is_filtering and _strips_filesystem(mount, source, scope)
    if device := host.device(source):
        return _strips_node(spec, mount, device, scope)
    if not host.is_directory(source):
        return False
    if host.is_same_file(source, "/"):
        return scope.is_filtering and _strips_host_root(spec, mount, scope)
    on_dev = host.is_on_filesystem_of(source, "/dev") or host.is_same_file(source, "/dev")
    if on_dev or host.is_on_filesystem_of(source, "/dev/pts"):
        return _strips_directory(spec, mount, source, scope)
    return False


def _strips_filesystem(mount: Json, source: str, scope: Scope) -> bool:
    """The runtime mounts these before the cgroup's rules are in force."""
    path, kind = scope.decision.mount_path(mount), mount.get("type")
    if kind == "devtmpfs":
        return scope.reject("devices.mount", path, "a devtmpfs, with every host node,", EVERYTHING)
    device = None if kind in _VIRTUAL_FILESYSTEMS else scope.host.device(source)
    if not device or device.kind != "b":
        return False
    needed = device.with_access("r" if access.is_read_only(mount) else "rw")
    if not needed.without_access(scope.access_to(device)).access:
        return False
    return scope.reject("devices.mount", path, f"the disk {source} ({device.numbers})", [needed])


def _strips_node(spec: Json, mount: Json, device: Devices, scope: Scope) -> bool:
    path = scope.decision.mount_path(mount)
    what = f"the bind of {shorten(mount['source'])} ({device.numbers})"
    if scope.bind_access(device):
        _make_usable(spec, mount, mount["source"], device, scope)
        _replace_if_closed_to_user(spec, mount, device, scope)
    elif scope.is_filtering and not scope.allows(device):
        return scope.reject("devices.bind", path, what, [device], "allow-bind")
    elif not _can_open(spec, device):
        message = f"{what} cannot be opened: no cgroup rule allows it"
        remedy = f'devices.allow-bind = ["{device.numbers}"]'
        scope.decision.warn("devices.bind-unusable", path, message, remedy)
    return False


def _can_open(spec: Json, device: Devices) -> bool:
    granted = granted_by(items(spec, "linux.resources.devices"))
    return granted.opens(device) or DeviceSet(OCI_DEFAULTS + UNDENIABLE).opens(device)


def _make_usable(spec: Json, mount: Json, name: str, device: Devices, scope: Scope) -> None:
    from ociwrap.steps.granting import grant_access

    granted = device.with_access(scope.bind_access(device))
    scope.allow(granted)
    scope.decision.host_nodes.setdefault(device.numbers, join_path(scope.host.bundle, name))
    if grant_access(spec, scope.decision, granted):
        message = f"made the bind of {shorten(name)} usable ({granted})"
        scope.decision.edit("devices.allow-bind", scope.decision.mount_path(mount), message)


def _replace_if_closed_to_user(spec: Json, mount: Json, device: Devices, scope: Scope) -> None:
    """A bind keeps the host's owner and mode, which often let only root in."""
    from ociwrap.steps.granting import grant_node

    status = scope.host.stat(access.bind_sources(mount, scope.host.bundle)[0])
    uid, target = lookup(spec, "process.user.uid"), destination(mount)
    if not uid or not status or status.st_mode & 0o006 == 0o006:
        return
    path = scope.decision.mount_path(mount)
    # Anywhere else, a node would be left behind in the image or in a volume.
    if is_within(target, "/dev") and not access.namespace(spec, "user"):
        access.remove_mount(spec, mount)
        granted = device.with_access(scope.bind_access(device))
        grant_node(spec, scope.decision, granted, target, target)
        message = f"replaced the bind by a node at {target} that uid {uid} can open"
        scope.decision.edit("devices.allow-bind", path, message)
    else:
        message = (
            f"the host's node has mode {status.st_mode & 0o777:o}, which may keep uid {uid} out"
        )
        scope.decision.warn("devices.bind-unusable", path, message)


def _strips_directory(spec: Json, mount: Json, source: str, scope: Scope) -> bool:
    host, path = scope.host, scope.decision.mount_path(mount)
    nodes = host.devices_at(source)
    bindable = {name: device for name, device in nodes.items() if scope.bind_access(device)}
    denied = [d for name, d in nodes.items() if name not in bindable and not scope.allows(d)]
    if scope.is_filtering:
        exposed = [device for device in denied if _UNDENIABLE.opens(device)]
        if host.is_same_file(source, "/dev") or host.is_on_filesystem_of(source, "/dev/pts"):
            exposed = [device for device in exposed if not TERMINALS.includes(device)]
            exposed += [] if scope.allows(TERMINALS) else [TERMINALS]
        if exposed:
            what = f"the bind of {shorten(source)}, with devices that no cgroup rule can deny,"
            return scope.reject("devices.bind", path, what, exposed)
        if denied:
            message = f"{shorten(source)} holds host devices; the cgroup denies those not allowed"
            scope.decision.warn("devices.bind-directory", path, message)
    for name, device in bindable.items():
        _make_usable(spec, mount, name, device, scope)
    return False


def _strips_host_root(spec: Json, mount: Json, scope: Scope) -> bool:
    """Monitoring agents need the host's /. They keep it, less what the cgroup cannot deny."""
    path, options = scope.decision.mount_path(mount), mount.get("options") or []
    exposed = {}
    if "rbind" in options:
        paths = zip(("dev/pts", "dev/console", "dev/net/tun"), UNDENIABLE, strict=True)
        exposed = {name: devices for name, devices in paths if not scope.allows(devices)}
    if exposed and _propagates_to_host(spec, options):
        what = "a shared bind of the host's /, where a mask would also cover the host's terminals,"
        return scope.reject("devices.bind", path, what, list(exposed.values()))

    message = "the host's / holds its devices; the cgroup denies those not allowed"
    scope.decision.warn("devices.bind-directory", path, message)
    masked = items(spec, "linux.maskedPaths")
    masks = [
        mask for name in exposed if (mask := join_path(destination(mount), name)) not in masked
    ]
    if masks:
        access.ensure(spec, "linux.maskedPaths", []).extend(masks)
        entries = ", ".join(f'"{devices.numbers}"' for devices in exposed.values())
        message = f"masked {', '.join(masks)}, which no cgroup rule can deny"
        scope.decision.edit("devices.mask", path, message, f"devices.allow = [{entries}]")
    return False


def _propagates_to_host(spec: Json, options: list[str]) -> bool:
    shared = ("shared", "rshared")
    if not access.namespace(spec, "mount") or any(option in shared for option in options):
        return True
    cut_off = "rprivate" in options or "rslave" in options
    return lookup(spec, "linux.rootfsPropagation") in shared and not cut_off


def _restore_own_dev(spec: Json) -> None:
    for target, kind, options in _OWN_DEV:
        if not access.mounts_at(spec, target):
            mount = {"destination": target, "type": kind, "source": kind}
            access.insert_mount(spec, {**mount, "options": options.split(",")})
