"""This machine, with a stand-in for its /dev: without root, a test can make no device node."""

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


class StandInHost(Host):
    def stat(self, path):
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
        real = os.path.realpath(path)
        if real not in DIRECTORIES:
            return super().list_directory(path)
        inside = (name for name in (*NODES, *DIRECTORIES) if os.path.dirname(name) == real)
        return sorted(map(os.path.basename, inside))

    def real_path(self, path):
        return os.path.realpath(path) if self.stat(path) else None
