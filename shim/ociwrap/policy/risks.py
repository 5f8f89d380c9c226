"""Which values give far more than a container was seen to need.

Each test takes a value, or a list's item, as a remedy writes it.
"""

from __future__ import annotations

from ociwrap.linux.capabilities import REACH_THE_NODE
from ociwrap.linux.devices import ANY, TERMINALS, Devices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.policy.types import Risk

_ENGINES_TYPES = ("bind", "cgroup", "cgroup2", "devpts", "mqueue", "proc", "sysfs", "tmpfs")
# /dev/mem, kmem and port; device-mapper and loop control; SCSI; the terminals and the console.
_ROOTS_DEVICES = [
    *(Devices("c", 1, minor) for minor in (1, 2, 4)),
    *(Devices("c", 10, minor) for minor in (236, 237)),
    Devices("c", 21, ANY),
    Devices("c", 4, ANY),
    Devices("c", 5, 1),
    TERMINALS,
]


def root(value: object) -> Risk | None:
    return "root" if value else None


def any_device(value: object) -> Risk | None:
    return "any-device" if value else None


def any_device_if_off(value: object) -> Risk | None:
    return any_device(not value)


def of_filter(value: str) -> Risk | None:
    return root(value == "keep")


def of_capability(name: str) -> Risk | None:
    return root(name in ("ALL", *REACH_THE_NODE))


def of_gpu(name: str) -> Risk | None:
    return any_device(name == "all")


def of_mount_type(pattern: str) -> Risk | None:
    """Others, such as overlay, reach host paths past the bind lists."""
    return root(pattern not in _ENGINES_TYPES)


def of_device(entry: str) -> Risk | None:
    """Only a character device that is named by its numbers can be known to be harmless."""
    if not entry.startswith("c "):
        return "root"
    major, _, minor = entry.split()[1].partition(":")
    devices = Devices("c", ANY if major == "*" else int(major), ANY if minor == "*" else int(minor))
    return root(any(map(devices.overlap, _ROOTS_DEVICES)))


def of_sysfs_bind(pattern: str) -> Risk | None:
    """Only a single device's directory is less than the kernel."""
    return root(not pattern.startswith("/sys/devices/") or pattern.count("/") < 4)


def of_readable_bind(pattern: str) -> Risk | None:
    return of_system_bind(f"{pattern}:ro")


def of_writable_bind(pattern: str) -> Risk | None:
    return of_system_bind(f"{pattern}:rw")


def of_system_bind(entry: str) -> Risk | None:
    from ociwrap.linux.system_places import reached, usual_places

    path, _, mode = entry.rpartition(":")
    return root(reached(usual_places(), path, mode == "rw"))
