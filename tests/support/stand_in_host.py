"""This machine, with stand-ins for /dev and the cgroup files, which a test cannot make."""

import os
import stat
from types import SimpleNamespace

from ociwrap.host import Host

NODES = {
    "/dev/null": ("c", 1, 3, 0o666),
    "/dev/zero": ("c", 1, 5, 0o666),
    "/dev/console": ("c", 5, 1, 0o600),
    "/dev/fuse": ("c", 10, 229, 0o600),
    "/dev/kvm": ("c", 10, 232, 0o660),
    "/dev/net/tun": ("c", 10, 200, 0o666),
    "/dev/dri/card0": ("c", 226, 0, 0o660),
    "/dev/dri/renderD128": ("c", 226, 128, 0o666),
    "/dev/pts/0": ("c", 136, 0, 0o620),
    "/dev/vdq": ("b", 254, 32, 0o660),
}
DIRECTORIES = {os.path.dirname(path) for path in NODES}
_DEVTMPFS, _DEVPTS = -1, -2
_CGROUP = "/sys/fs/cgroup/"
CGROUP_FILES = {
    1: (
        *("cpu/cpu.rt_runtime_us", "memory/memory.memsw.limit_in_bytes"),
        *("memory/memory.swappiness", "memory/memory.oom_control"),
        "blkio/blkio.throttle.read_bps_device",
    ),
    2: (
        *("cgroup.controllers", "a/cgroup.controllers"),
        *("a/memory.swap.max", "a/io.weight", "a/io.bfq.weight", "a/io.max"),
    ),
}


class StandInHost(Host):
    def __init__(self, bundle, cgroups=CGROUP_FILES[2], mountinfo=None, rootless=False, **call):
        flags = {"rootless": str(rootless).lower(), **call.pop("flags", {})}
        super().__init__(bundle, flags=flags, **call)
        self._texts = {_CGROUP + name: "cpu io memory pids" for name in cgroups}
        self._texts |= {"/proc/self/mountinfo": mountinfo} if mountinfo else {}

    def read_text(self, path):
        is_stand_in = path in self._texts or path.startswith(_CGROUP)
        return self._texts.get(path) if is_stand_in else super().read_text(path)

    def stat(self, path):
        if path.startswith(_CGROUP):
            return os.stat(__file__) if path in self._texts else None
        real = os.path.realpath(path)
        if not (real + "/").startswith("/dev/"):
            return super().stat(path)
        if real in DIRECTORIES:
            mode, device = stat.S_IFDIR | 0o755, 0
        elif real in NODES:
            kind, major, minor, permissions = NODES[real]
            mode = (stat.S_IFCHR if kind == "c" else stat.S_IFBLK) | permissions
            device = os.makedev(major, minor)
        else:
            return None
        filesystem = _DEVPTS if real.startswith("/dev/pts") else _DEVTMPFS
        return SimpleNamespace(
            st_mode=mode, st_rdev=device, st_dev=filesystem, st_ino=real, st_uid=0, st_gid=0
        )

    def list_directory(self, path):
        if path + "/" == _CGROUP:
            return ["a"]
        real = os.path.realpath(path)
        if real not in DIRECTORIES:
            return super().list_directory(path)
        inside = (name for name in (*NODES, *DIRECTORIES) if os.path.dirname(name) == real)
        return sorted(map(os.path.basename, inside))

    def real_path(self, path):
        return os.path.realpath(path) if self.stat(path) else None
