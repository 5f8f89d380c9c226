"""The Host with no machine behind it. It knows what holds on nearly every Linux node."""

import os
import stat
from typing import NoReturn

from ociwrap.base import files
from ociwrap.base.lean import clean_path, is_within, through_var_run
from ociwrap.host.allocations import CHECKPOINT
from ociwrap.host.host import Host, Unreadable
from ociwrap.linux.devices import LARGEST_MAJOR
from ociwrap.linux.mount_table import MountTable
from ociwrap.oci.types import Hook

# Stand for the ids that a real pod gets. The steps tell a pod's own files by them.
POD_UID, SANDBOX_ID, CONTAINER_ID = "00000000-0000-0000-0000-000000000000", "0" * 64, "1" * 64
POD_FILES = f"/var/lib/kubelet/pods/{POD_UID}"
SANDBOX_FILES = f"/run/containerd/io.containerd.grpc.v1.cri/sandboxes/{SANDBOX_ID}"
_BUNDLE = f"/run/containerd/io.containerd.runtime.v2.task/k8s.io/{CONTAINER_ID}"
_STOCK_SHM_SIZE = 64 * files.MIB
# The character devices whose numbers Linux fixes, of those that pods ask for.
FIXED_DEVICES = {
    "/dev/null": (1, 3), "/dev/zero": (1, 5), "/dev/full": (1, 7), "/dev/random": (1, 8),
    "/dev/urandom": (1, 9), "/dev/kmsg": (1, 11), "/dev/mem": (1, 1), "/dev/tty": (5, 0),
    "/dev/console": (5, 1), "/dev/ptmx": (5, 2), "/dev/net/tun": (10, 200), "/dev/fuse": (10, 229),
    "/dev/kvm": (10, 232), "/dev/loop-control": (10, 237), "/dev/vhost-net": (10, 238),
}  # fmt: skip
# As most distributions have them.
_LINKS = {
    **{f"/{name}": f"/usr/{name}" for name in ("bin", "sbin", "lib", "lib64")},
    "/etc/os-release": "/usr/lib/os-release",
}
# Each with its type, and the line of its parent.
_MOUNTS = (
    *(("/", "rootfs", 0), ("/dev", "devtmpfs", 1), ("/dev/pts", "devpts", 2)),
    *(("/dev/shm", "tmpfs", 2), ("/dev/mqueue", "mqueue", 2), ("/dev/hugepages", "hugetlbfs", 2)),
    *(("/proc", "proc", 1), ("/sys", "sysfs", 1), ("/sys/fs/cgroup", "cgroup2", 8)),
)
_TABLE = MountTable(
    "".join(
        f"{number} {parent} 0:{number} / {point} rw - {kind} none rw\n"
        for number, (point, kind, parent) in enumerate(_MOUNTS, 1)
    )
)
# What a step wants to know when it asks for something below each.
_SUBJECTS = {
    _BUNDLE: "only the image shows whether a link on the way leads a read-only mount astray",
    CHECKPOINT: "only a node shows which devices its kubelet allocates",
    "/proc/driver/nvidia": "only a node shows its GPUs",
    "/sys/module/apparmor": "only a node shows whether it has AppArmor, and which profiles",
    "/sys/fs/cgroup/cgroup.controllers": "only a node shows what its cgroups can do",
}


class Unseen(Unreadable):
    def __init__(self, what: str) -> None:
        known = [words for top, words in _SUBJECTS.items() if is_within(what, top)]
        what = f"its {what}, which the policy names" if what.startswith("/") else what
        Exception.__init__(self, known[0] if known else f"only a node shows {what}")


def resolve(path: str) -> str:
    return through_var_run(clean_path(path))


def _follow(path: str) -> str:
    path = resolve(path)
    link = next((link for link in _LINKS if is_within(path, link)), None)
    return _LINKS[link] + path.removeprefix(link) if link else path


class UnseenNode(Host):
    def __init__(
        self, sources: dict[str, str], host_namespaces: set[str], has_plugins: bool
    ) -> None:
        """`sources` are those of the pod's binds, each with "c" or "b" if it is a device node.

        `host_namespaces` are the kinds, as /proc names them, that the pod shares with the node.
        `has_plugins` says whether the pod asks for any resource of a device plugin.
        """
        super().__init__(_BUNDLE, flags={"rootless": "false"})
        self._host_namespaces, self._shm_size = host_namespaces, _STOCK_SHM_SIZE
        self._has_plugins = has_plugins
        self._devices = {path: ("c", *numbers) for path, numbers in FIXED_DEVICES.items()}
        # The steps know a device by its numbers, so one with no fixed ones gets some of its own.
        self.unnumbered: dict[str, str] = {}
        for minor, (path, kind) in enumerate(sources.items()):
            path = _follow(path)
            if kind and path not in self._devices:
                self._devices[path] = kind, LARGEST_MAJOR, minor
                self.unnumbered[f"{kind} {LARGEST_MAJOR}:{minor}"] = path
        self._others = {*map(_follow, sources), *(point for point, _, _ in _MOUNTS)}

    def stat(self, path: str) -> os.stat_result:
        path = _follow(path)
        if device := self._devices.get(path):
            mode, number = stat.S_IFCHR if device[0] == "c" else stat.S_IFBLK, device[1:]
        elif path in self._others or self._devices_below(path):
            mode, number = stat.S_IFDIR, (0, 0)
        else:
            raise Unseen(path)
        return os.stat_result((mode | 0o666, *[0] * 9), {"st_rdev": os.makedev(*number)})

    def _devices_below(self, directory: str) -> list[str]:
        prefix = f"{directory}/"
        below = (path.removeprefix(prefix) for path in self._devices if path.startswith(prefix))
        return sorted({path.partition("/")[0] for path in below})

    def list_directory(self, path: str) -> list[str]:
        """List the devices that are known. That a node has others is reported with each bind."""
        if names := self._devices_below(resolve(path)):
            return names
        raise Unseen(f"what {path} holds")

    def real_path(self, path: str, root: str = "/") -> str:
        return _follow(path)

    def mount_table(self) -> MountTable:
        return _TABLE

    def is_host_namespace(self, kind: str, path: str) -> bool:
        return kind in self._host_namespaces

    def filesystem_size(self, path: str) -> int:
        if path != f"{SANDBOX_FILES}/shm":
            raise Unseen(path)
        return self._shm_size

    def resize_tmpfs(self, path: str, size: int) -> None:
        self._shm_size = size

    def own_hook(self, arguments: list[str]) -> Hook:
        return {"path": "/ociwrap", "args": ["ociwrap", "hook", *arguments]}

    def own_programs(self) -> list[str]:
        return []

    own_state = own_programs

    def read_file(self, path: str, limit: int = files.LARGEST_FILE) -> bytes:
        if path == CHECKPOINT and not self._has_plugins:
            return b'{"Data": {"PodDeviceEntries": null}}'
        raise Unseen(path)

    def read_link(self, path: str) -> NoReturn:
        raise Unseen(path if is_within(path, _BUNDLE) else "where the links in a volume lead")

    def uname(self) -> NoReturn:
        """Every other step that wants this has asked for a file of the node's first."""
        raise Unseen("whether its kernel and runtime can make a mount read-only all the way down")

    def _unseen(self, *arguments: object, **named: object) -> NoReturn:
        raise Unseen("its programs and its other containers")

    soname = user_id = open_tree = run_python = find_runtime = ask_runtime = _unseen
    device_rules_in = limits_in_force = set_cpu_burst = start_hook = _unseen
