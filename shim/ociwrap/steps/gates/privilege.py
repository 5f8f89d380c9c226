"""The `privileged` gate. OCI has no such flag, so each trait that amounts to it is judged."""

from __future__ import annotations

from ociwrap.base.errors import shorten, summarise
from ociwrap.base.globs import covers
from ociwrap.base.lean import is_within
from ociwrap.decision.exposure import exposed_by, is_writable, make_read_only, obstacle_to_read_only
from ociwrap.decision.findings import Remedy
from ociwrap.linux import capabilities
from ociwrap.oci.access import held_capabilities, is_bind, is_read_only, items, remove_capabilities
from ociwrap.steps.gates.namespaces import is_in_host_user_namespace, is_in_hosts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.decision.exposure import Place
    from ociwrap.oci.types import Mount, Process

_OPEN_GATE = Remedy("gates.privileged", True)
_ALLOW_CGROUPS = Remedy("gates.writable-cgroups", True)


def judge_privilege(case: Case) -> None:
    """Refuse host capabilities, and writable mounts of sysfs or cgroups."""
    if case.settings["gates.privileged"]:
        return
    case.needs_sources()
    if case.asked.command == "restore" and case.subject.namespace:
        # A pod asks for this by naming a checkpoint as its image.
        message = "privileged: a checkpoint brings back capabilities and mounts that nobody judged"
        case.refuse("gates.privileged", "process", message, _OPEN_GATE)
    has_host_users = is_in_host_user_namespace(case)
    # In a user namespace capabilities are void, but the host's root owns the kernel's files.
    writable = _writable_kernel_mounts(case) if has_host_users or _maps_host_root(case) else []
    if writable and is_a_users_own(case):
        writable = []
    needs_open_gate = any(remedy is _OPEN_GATE for *_, remedy in writable)
    process = case.spec.get("process")
    if has_host_users and process is not None:
        _judge_capabilities(case, process, needs_open_gate)
    for mount, what, narrowest in writable:
        remedy = _OPEN_GATE if needs_open_gate and narrowest is _ALLOW_CGROUPS else narrowest
        case.refuse("gates.privileged", case.mount_path(mount), f"privileged: {what}", remedy)


def _maps_host_root(case: Case) -> bool:
    """Test whether a user namespace gives the container the real root's uid."""
    from ociwrap.steps.gates.users import id_ranges

    with case.reading("linux.namespaces"):
        if any(size and not on_host for _, on_host, size in id_ranges(case.spec, "uid", case.host)):
            return not case.is_rootless()
    return False


def is_a_users_own(case: Case) -> bool:
    """Test for an engine without root, whose containers can write no more than its user can.

    A node that is itself in a user namespace has no root either, but it owns its cgroups.
    """
    if case.subject.namespace:
        return False
    from ociwrap.host import cgroups

    with case.reading("linux.namespaces"):
        top = case.host.stat(cgroups.ROOT)
        return bool(top and top.st_uid != 0 and case.is_rootless())
    return False


def _judge_capabilities(case: Case, process: Process, needs_open_gate: bool) -> None:
    pin_capabilities(case, process)
    held = held_capabilities(process).difference(case.settings["gates.allow-capabilities"])
    outline = case.asked.outline
    if outline and "host_namespaces" not in outline:
        # Release 0.1 counted fewer capabilities, and its containers' probes must go on working.
        held -= held_capabilities(outline["process"])
    names = [name for name in capabilities.REACH_THE_NODE if name in held]
    places = ["on the host"] if names else []
    for kind, reaching in capabilities.REACH_THROUGH.items():
        with case.reading("linux.namespaces"):
            if (found := [name for name in reaching if name in held]) and is_in_hosts(case, kind):
                if "NET_RAW" in found:
                    found.remove("NET_RAW")
                    _drop_raw_sockets(case, process)
                names += found
                places += [f"in the host's {kind} namespace"] if found else []
    if names:
        message = f"privileged: has {summarise([f'CAP_{name}' for name in names], 6)} {places[0]}"
        remedy = _OPEN_GATE if needs_open_gate else Remedy("gates.allow-capabilities", names, ",")
        case.refuse("gates.privileged", "process.capabilities", message, remedy)


def _drop_raw_sockets(case: Case, process: Process) -> None:
    """Engines give NET_RAW unasked, so refusing it would refuse every pod with hostNetwork."""
    remove_capabilities(process, {"NET_RAW"})
    message = "dropped CAP_NET_RAW, which on the host's network reads every pod's traffic"
    remedy = Remedy("gates.allow-capabilities", ["NET_RAW"])
    case.edit("capabilities.net-raw", "process.capabilities", message, remedy)


def pin_capabilities(case: Case, process: Process) -> None:
    """Set absent capabilities to none, as runc 1.1 and crun read them. runc 1.4 grants all."""
    if process.get("capabilities") is None and case.asked.verb == "create":
        process["capabilities"] = {}
        message = "set to none: when it is left out, newer runc grants every capability"
        case.edit("capabilities.unset", "process.capabilities", message)


def _writable_kernel_mounts(case: Case) -> list[tuple[Mount, str, Remedy]]:
    found = []
    for mount in items(case.spec, "mounts"):
        at = f"writable at {shorten(mount['destination'])}"
        if "remount" in (mount.get("options") or ()) and not is_read_only(mount):
            found.append((mount, f"remounts an earlier mount {at}", _OPEN_GATE))
        elif is_bind(mount):
            with case.reading(case.mount_path(mount)):
                if fault := _judge_bind(case, mount):
                    found.append((mount, *fault))
        elif mount.get("type") == "sysfs" and not is_read_only(mount):
            found.append((mount, f"mounts sysfs {at}", _OPEN_GATE))
        elif mount.get("type") in ("cgroup", "cgroup2") and not is_read_only(mount):
            if not case.settings["gates.writable-cgroups"]:
                found.append((mount, f"mounts {mount['type']} {at}", _ALLOW_CGROUPS))
        elif mount.get("type") == "cgroup" and not _has_own_sysfs(case):
            case.plan.guarded_mounts.append(mount)  # the way to it is the image's
    return found


def _has_own_sysfs(case: Case) -> bool:
    return any(mount.get("type") == "sysfs" for mount in items(case.spec, "mounts"))


def _judge_bind(case: Case, mount: Mount) -> tuple[str, Remedy] | None:
    """Say what a bind leaves writable. One that was meant to be read-only is made so instead."""
    kernels = (place for place in exposed_by(case, mount) if place.is_kernels)
    places = [place for place in kernels if not _is_allowed(case, place)]
    if places and is_read_only(mount):
        case.plan.guarded_mounts.append(mount)
    places = [place for place in places if is_writable(case, mount, place)]
    if not places or make_read_only(case, mount, places[0]):
        return None
    from ociwrap.decision.masks import mask_sub_paths

    places = mask_sub_paths(case, mount, places)
    if case.settings["gates.writable-cgroups"]:
        places = [place for place in places if not _is_of_cgroups(place)]
    if not places:
        return None
    name, path = shorten(places[0].names[0]), shorten(places[0].path_in(mount))
    what = f"mounts the host's {name} writable at {path}"
    if is_read_only(mount):
        what += f", since only rro would cover it and {obstacle_to_read_only(case)}"
    if any(place.kind == "cgroup" for place in places):
        return what, _ALLOW_CGROUPS if all(map(_is_of_cgroups, places)) else _OPEN_GATE
    outermost: list[str] = []
    for place in places:
        if not any(is_within(place.names[0], other) for other in outermost):
            outermost.append(place.names[0])
    return what, Remedy.listing("gates.allow-sysfs-binds", outermost) or _OPEN_GATE


def _is_of_cgroups(place: Place) -> bool:
    """On cgroup v1 the hierarchies are mounted in a tmpfs, which counts with them."""
    return place.kind == "cgroup" or place.names == ["/sys/fs/cgroup"]


def _is_allowed(case: Case, place: Place) -> bool:
    """No entry covers a cgroup. One may lead through links, which only the kernel makes here."""
    patterns, host = case.settings["gates.allow-sysfs-binds"], case.host
    if place.kind != "sysfs":
        return False
    if any(covers(patterns, name) for name in place.names):
        return True
    matches = (path for one in patterns if is_within(one, "/sys") for path in host.expand(one))
    # A device's own links, such as `subsystem`, lead up to far more than a device.
    targets = (
        real for real in map(host.real_path, matches) if real and is_within(real, "/sys/devices")
    )
    return any(is_within(name, target) for target in targets for name in place.names)
