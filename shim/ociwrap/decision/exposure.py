"""What a bind exposes: its source, and if it is recursive, all that is mounted below that."""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.base.globs import is_pattern, literal
from ociwrap.base.lean import clean_path, is_within
from ociwrap.host.host import Unreadable
from ociwrap.oci.access import bind_sources, destination, is_bind, is_read_only, items

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from ociwrap.decision.case import Case
    from ociwrap.host.host import Host
    from ociwrap.linux.mount_table import HostMount
    from ociwrap.oci.types import Mount

    Kind = Literal["cgroup", "sysfs", "proc", "devices", "terminals", "files"]

# For a subPath, the kubelet binds a part of any volume here, a hostPath included.
SUBPATHS = "/volume-subpaths/"
_KINDS: dict[str, Kind] = {
    "cgroup": "cgroup",
    "cgroup2": "cgroup",
    "sysfs": "sysfs",
    "proc": "proc",
    "devtmpfs": "devices",
    "devpts": "terminals",
}
_SYSTEMS_OWN = ("/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr")
# crun passes their MS_REC to the bind itself, so under it `bind,rprivate` is recursive.
_RECURSIVE_UNDER_CRUN = frozenset(("rprivate", "rslave", "rshared", "runbindable"))


class Place:
    """One filesystem, or a part of one, that a bind shows to the container."""

    __slots__ = ("host_mount", "kind", "names", "real", "relative")

    def __init__(
        self, host: Host, real: str, names: list[str], relative: str, host_mount: HostMount | None
    ) -> None:
        self.relative = relative  # its path below the bind: empty for the source itself
        self.real = _below(real, relative)
        # As a policy names it. That is `real`, but for a subPath, which goes by its origins.
        self.names = [_below(name, relative) for name in names]
        self.host_mount = host_mount
        self.kind = _kind_of(host, self.names, host_mount)

    @property
    def is_kernels(self) -> bool:
        return self.kind in ("sysfs", "cgroup")

    @property
    def is_in_sub_path(self) -> bool:
        """Whether the kubelet mounted it below the bind, for some pod that may not even run."""
        return SUBPATHS in self.relative

    def path_in(self, mount: Mount) -> str:
        """Say where the container sees it."""
        return _below(destination(mount), self.relative)


def exposed_by(case: Case, mount: Mount) -> list[Place]:
    """List the places of a bind, each source before what is below it. Raises Unreadable."""
    key = Place, mount.get("source"), *(mount.get("options") or ())
    return case.host.once(key, lambda: _places(case, mount))


def is_writable(case: Case, mount: Mount, place: Place) -> bool:
    """Test whether the container can write to a place. `ro` covers only the source itself."""
    options = mount.get("options") or ()
    if "rrw" in options:
        return True
    if place.relative and place.host_mount:
        is_guarded = place.host_mount.is_read_only
    else:
        is_guarded = [option for option in options if option in ("ro", "rw")][-1:] == ["ro"]
    return not is_guarded and ("rro" not in options or bool(obstacle_to_read_only(case)))


def obstacle_to_read_only(case: Case) -> str:
    """Say why a bind cannot be made read-only all the way down here, if it cannot."""
    from ociwrap.host.runtime import obstacle_to_rro

    with case.reading("mounts"):
        host, named = case.host, case.settings["runtime"]
        return host.once(obstacle_to_rro, lambda: obstacle_to_rro(host, named))
    return ""


def _places(case: Case, mount: Mount) -> list[Place]:
    host, places = case.host, []
    host.once(_resolve_all, lambda: _resolve_all(case))
    table = host.mount_table()
    for real in dict.fromkeys(real_source(host, one) for one in bind_sources(mount, host.bundle)):
        origins = table.other_names(real) if SUBPATHS in real else []
        names = [name for name in origins if SUBPATHS not in name] or [real]
        places.append(Place(host, real, names, "", table.holder(real)))
        if (below := table.below(real)) and _is_recursive(case, mount):
            top = real.rstrip("/")
            places += [Place(host, real, names, m.point.removeprefix(top), m) for m in below]
    return places


def real_source(host: Host, source: str) -> str:
    """Follow a source's links once, so that a swap cannot show each step another place."""

    def follow() -> str:
        # With a slash at its end, a directory's automount is set off, as it is by the runtime.
        return host.real_path(f"{source}/") or host.real_path(source) or clean_path(source)

    return host.once((real_source, source), follow)


def is_systems_own(path: str) -> bool:
    """Test for a place where only the node's root can make a link, so that one can be trusted."""
    return any(is_within(path, top) for top in _SYSTEMS_OWN)


def name_to_list(mount: Mount, place: Place) -> str:
    """Name a place for a remedy. Nodes differ in the system's links, so those are kept."""
    written = mount.get("source") or "/"
    is_plain = written == clean_path(written) and not is_pattern(literal(written))
    is_kept = is_plain and is_systems_own(written) and not place.relative
    return written if is_kept else place.names[0]


def _resolve_all(case: Case) -> None:
    """Have every automount made before the mount table is read."""
    for mount in filter(is_bind, items(case.spec, "mounts")):
        try:
            for source in bind_sources(mount, case.host.bundle):
                real_source(case.host, source)
        except Unreadable:  # the step that comes to this mount says so
            continue


def _is_recursive(case: Case, mount: Mount) -> bool:
    options = mount.get("options") or ()
    if "rbind" in options or _RECURSIVE_UNDER_CRUN.isdisjoint(options):
        return "rbind" in options
    from ociwrap.host.runtime import is_runc

    return not is_runc(case.host, case.settings["runtime"])


def _kind_of(host: Host, names: list[str], host_mount: HostMount | None) -> Kind:
    if host_mount and host_mount.type in _KINDS:
        return _KINDS[host_mount.type]
    if any(is_within(name, "/sys") for name in names):  # debugfs, bpf and the like
        return "sysfs"
    # Where the node is itself a container, its /dev is a tmpfs.
    dev = host.once(_kind_of, lambda: host.mount_table().holder("/dev"))
    is_on_dev = (
        dev and host_mount and (dev.point, dev.filesystem) == ("/dev", host_mount.filesystem)
    )
    return "devices" if is_on_dev or "/dev" in names else "files"


def _below(directory: str, relative: str) -> str:
    return directory.rstrip("/") + relative or "/"


def make_read_only(case: Case, mount: Mount, writable: Place) -> bool:
    """Extend a bind's `ro` to all below it, for a place that it leaves writable, if that works."""
    if not is_read_only(mount) or obstacle_to_read_only(case):
        return False
    mount["options"] = [*mount["options"], "rro"]
    name = shorten(writable.names[0])
    message = f"made read-only all the way down: ro would leave the host's {name} writable"
    case.edit("gates.read-only-bind", case.mount_path(mount), message)
    return True
