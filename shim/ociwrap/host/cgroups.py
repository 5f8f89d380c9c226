"""What this host's cgroups can do, and who manages them for one call."""

from __future__ import annotations

from ociwrap.oci.access import lookup, namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from ociwrap.host.host import Host
    from ociwrap.oci.types import Spec

ROOT = "/sys/fs/cgroup"
# For each feature, on v1 and on v2: its controller, then the files of which one shows it.
_FEATURES = {
    "realtime": ("cpu cpu.rt_runtime_us", ""),
    "swap": ("memory memory.memsw.limit_in_bytes", "memory memory.swap.max"),
    "swappiness": ("memory memory.swappiness", ""),
    "oom-control": ("memory memory.oom_control", ""),
    "weight": ("blkio blkio.weight blkio.bfq.io_serviced", "io io.weight io.bfq.weight"),
    "device-weight": ("blkio blkio.weight_device blkio.bfq.io_serviced", "io io.bfq.weight"),
    "throttle": ("blkio blkio.throttle.read_bps_device", "io io.max"),
}
_INITIAL_UID_MAP = ["0", "0", "4294967295"]


def is_v2(host: Host) -> bool:
    return host.stat(f"{ROOT}/cgroup.controllers") is not None


def supports(host: Host, feature: str) -> bool:
    on_v1, on_v2 = _FEATURES[feature]
    described = (on_v2 if is_v2(host) else on_v1).split()
    if not described:
        return False
    controller, *names = described
    if not is_v2(host):
        return any(host.stat(f"{ROOT}/{controller}/{name}") for name in names)

    def has_controller(directory: str) -> bool:
        return controller in (host.read_text(f"{directory}/cgroup.controllers") or "").split()

    # The root has none of these files. Until a child has the controller, they are taken on trust.
    children = (f"{ROOT}/{name}" for name in host.list_directory(ROOT))
    child = next(filter(has_controller, children), None)
    return any(host.stat(f"{child}/{name}") for name in names) if child else has_controller(ROOT)


def is_rootless(spec: Spec, host: Host) -> bool:
    """Test whether the runtime runs without root. For a root engine's bundle it never does."""
    if host.flags.get("rootless") in ("true", "false"):
        return host.flags["rootless"] == "true"
    if host.user_id() != 0:
        return namespace(spec, "user") is not None
    return (host.read_text("/proc/self/uid_map") or "").split() not in ([], _INITIAL_UID_MAP)


def manager(spec: Spec, host: Host) -> Literal["systemd", "cgroupfs", "none"]:
    """Say who manages the container's cgroup. `spec --check` has only its path to go by."""
    named, path = host.flags.get("cgroup-manager"), lookup(spec, "linux.cgroupsPath") or ""
    if named == "disabled":
        return "none"
    has_systemd_form = path.count(":") == 2 and "/" not in path
    if "systemd-cgroup" in host.flags or named == "systemd" or has_systemd_form:
        return "systemd"
    return "none" if not path and is_rootless(spec, host) else "cgroupfs"
