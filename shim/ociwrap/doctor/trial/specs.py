"""The sandbox and the container of a trial's pod. Their whole image is the static launcher."""

from ociwrap.oci.access import new_mount
from ociwrap.oci.subject import as_containerd_says
from ociwrap.oci.types import NamespaceKind, Spec

# Kubernetes allows no dot in a namespace, so no real pod can claim what a rule gives this one.
NAMESPACE = "ociwrap.trial"
POD = "trial"
PROGRAM = "ociwrap-trial"  # at most 15 bytes, since the kernel keeps no more of a process's name
# Few processes have this id. RLIMIT_NPROC counts all of a user's, on the whole node.
_USER = 65533
_INERT = "nosuid,noexec,nodev"
_FILESYSTEMS = (
    ("/proc", "proc", _INERT),
    ("/dev", "tmpfs", "nosuid,mode=755"),
    ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666"),
    ("/dev/mqueue", "mqueue", _INERT),
    ("/dev/shm", "tmpfs", f"{_INERT},mode=1777,size=65536k"),
    ("/sys", "sysfs", f"{_INERT},ro"),
)
_OWN: tuple[NamespaceKind, ...] = ("pid", "mount")
# What the kubelet and the engine bind into nearly every container.
TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount"
PODS_FILES = ("/etc/hosts", "/dev/termination-log", "/etc/hostname", "/etc/resolv.conf")
SHARED: dict[NamespaceKind, str] = {"ipc": "ipc", "uts": "uts", "network": "net"}  # as in /proc


def sandbox_spec(cgroup: str, joined: dict[NamespaceKind, str]) -> Spec:
    spec = _spec(cgroup, joined)
    spec["root"]["readonly"] = True
    spec["hostname"] = POD
    spec["annotations"] = as_containerd_says(
        {"namespace": NAMESPACE, "pod": POD, "role": "sandbox"}
    )
    return spec


def container_spec(cgroup: str, joined: dict[NamespaceKind, str]) -> Spec:
    spec = _spec(cgroup, joined)
    spec["process"]["oomScoreAdj"] = 1000  # the kubelet always gives one, so no default holds
    options = f"{_INERT},ro".split(",")
    spec["mounts"].append(new_mount("/sys/fs/cgroup", "cgroup", "cgroup", options))
    spec["annotations"] = as_containerd_says(
        {"namespace": NAMESPACE, "pod": POD, "role": "container", "container": POD, "image": POD}
    )
    return spec


def _spec(cgroup: str, joined: dict[NamespaceKind, str]) -> Spec:
    """It asks for as little as it can, so that few gates have anything against it."""
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {
            "args": [f"/{PROGRAM}", "--help"],
            "cwd": "/",
            "user": {"uid": _USER, "gid": _USER},
            "capabilities": {},
            "noNewPrivileges": True,
        },
        "mounts": [new_mount(at, kind, kind, text.split(",")) for at, kind, text in _FILESYSTEMS],
        "linux": {
            "namespaces": [
                {"type": kind, "path": joined[kind]} if kind in joined else {"type": kind}
                for kind in (*_OWN, *SHARED)
            ],
            "cgroupsPath": cgroup,
            "resources": {"devices": [{"allow": False, "access": "rwm"}]},
            "maskedPaths": ["/proc/kcore"],
            "readonlyPaths": ["/proc/bus", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
        },
    }
