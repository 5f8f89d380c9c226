"""Which values give far more than a container was seen to need. Each test takes a parsed value."""

from ociwrap.base.lean import is_within
from ociwrap.linux.devices import ANY, TERMINALS, Devices
from ociwrap.policy.device_values import DevicePattern
from ociwrap.policy.types import Risk

# Whoever can write below these runs code as root, and whoever can read below the next ones has the
# node's keys or an engine's socket. A parent of one counts too.
_WRITTEN = """
    /bin /boot /etc /home /lib /lib64 /sbin /sys /usr /var/spool /opt/bin /opt/cni /opt/ociwrap
    /run/cdi /run/crun /run/nvidia /run/ociwrap /run/runc /run/udev
""".split()  # noqa: SIM905
_READ = """
    /etc/kubernetes /etc/rancher /etc/shadow /etc/ssh /proc /root /var/snap/microk8s
    /run/containerd /run/crio /run/dbus /run/docker /run/docker.sock /run/k0s /run/k3s /run/podman
    /run/systemd /var/lib/containerd /var/lib/containers /var/lib/docker /var/lib/etcd /var/lib/k0s
    /var/lib/kubelet /var/lib/rancher
""".split()  # noqa: SIM905
# Each leads out of a container, with no help from a mount or a namespace of the host's.
_ROOTS_CAPABILITIES = """
    ALL BPF DAC_READ_SEARCH MAC_ADMIN MAC_OVERRIDE SYS_ADMIN SYS_BOOT SYS_MODULE SYS_RAWIO
""".split()  # noqa: SIM905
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


def of_filter(value: str) -> Risk | None:
    return root(value == "keep")


def of_capability(name: str) -> Risk | None:
    return root(name in _ROOTS_CAPABILITIES)


def of_gpu(name: str) -> Risk | None:
    return any_device(name == "all")


def of_mount_type(pattern: str) -> Risk | None:
    """Others, such as overlay, reach host paths past the bind lists."""
    return root(pattern not in _ENGINES_TYPES)


def of_device(pattern: DevicePattern) -> Risk | None:
    devices = Devices(pattern["kind"], pattern["major"], pattern["minor"])
    return root(devices.kind != "c" or any(map(devices.overlap, _ROOTS_DEVICES)))


def of_sysfs_bind(pattern: str) -> Risk | None:
    """Only a single device's directory is less than the kernel."""
    return root(not pattern.startswith("/sys/devices/") or pattern.count("/") < 4)


def of_readable_bind(pattern: str) -> Risk | None:
    return root(_touches(pattern, _READ))


def of_writable_bind(pattern: str) -> Risk | None:
    return root(_touches(pattern, _READ + _WRITTEN))


def _touches(path: str, places: list[str]) -> bool:
    return any(is_within(path, place) or is_within(place, path) for place in places)
