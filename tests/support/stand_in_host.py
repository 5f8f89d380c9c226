"""A stand-in for a machine. Only the directory that the tests made for themselves is real."""

import errno
import os
import stat
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from ociwrap.base.files import LARGEST_FILE
from ociwrap.host.host import Host
from ociwrap.host.machine import Machine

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
HOST_PID = 1
_KINDS = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")
_FILES = (
    *("/bin/sh", "/etc/hosts", "/etc/passwd", "/proc/sys/kernel/hostname", "/sys/kernel/notes"),
    "/sys/devices/platform/a/uio/uio0/name",
    *(f"/proc/{HOST_PID}/ns/{kind}" for kind in _KINDS),
)
_EMPTY_DIRECTORIES = ("/run", "/tmp", "/usr", "/var/log", "/sys/class/uio")
_LINKS = {"/proc/self": str(HOST_PID), "/var/run": "/run"}
_LINKS["/sys/devices/platform/a/uio/uio0/subsystem"] = "/sys/class/uio"
_LINKS["/sys/class/uio/uio0"] = "../../devices/platform/a/uio/uio0"
# Each is a filesystem of its own. The innermost comes first.
_MOUNT_POINTS = ("/dev/pts", "/dev", "/proc", "/sys/fs/cgroup", "/sys", "")
# What each prints, cut down from the real programs' answers.
RUNTIMES = {
    "runc": {"features": '{"mountOptions": ["ro", "rro"]}', "--version": "runc version 1.1.5"},
    "runc-1.0": {"--version": "runc version 1.0.3"},
    "crun": {"--version": "crun version 1.8.1\ncommit: f8a096b"},
    "crun-1.3": {"--version": "crun version 1.3\ncommit: 8e5757a"},
}


class Mounted(NamedTuple):
    point: object
    type: str = "tmpfs"
    options: str = "rw"
    root: str = "/"
    filesystem: str = ""  # by default, one of its own


MOUNTS = (
    Mounted("/", "ext4", filesystem="8:1"),
    Mounted("/dev", "devtmpfs"),
    Mounted("/dev/pts", "devpts"),
    Mounted("/proc", "proc"),
    Mounted("/sys", "sysfs"),
    Mounted("/sys/fs/cgroup", "cgroup2"),
)


def mountinfo(mounts):
    """Each is mounted in turn, so its parent is the last one that has its path."""
    lines = []
    for number, mount in enumerate(mounts, 1):
        above = enumerate(mounts[: number - 1], 1)
        parent = max((n for n, m in above if Path(mount.point).is_relative_to(m.point)), default=0)
        point = "".join(f"\\{ord(c):03o}" if c in " \t\n\\" else c for c in str(mount.point))
        fields = number, parent, mount.filesystem or f"0:{number}", mount.root, point, mount.options
        lines.append(f"{' '.join(map(str, fields))} shared:1 - {mount.type} none rw\n")
    return "".join(lines)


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
    """`own` is the tests' directory. What lies outside it exists only if it is listed above."""

    def __init__(
        self,
        own,
        bundle,
        cgroups=CGROUP_FILES[2],
        mounts=(),
        rootless=False,
        runtime="runc",
        kernel="6.1.0",
        apparmor=None,
        files=(),
        links=(),
        **call,
    ):
        """`apparmor` lists the loaded profiles, if the host is to have AppArmor.

        `files` and `links` are more of the host's, with their contents and their targets.
        """
        flags = {"rootless": str(rootless).lower(), **call.pop("flags", {})}
        super().__init__(str(bundle), flags=flags, **call)
        self._own = os.path.realpath(own)
        self._machine = Machine(self.bundle)
        self._runtime, self._kernel = runtime, kernel
        self._texts = dict.fromkeys([*_FILES, *(f"/usr/bin/{name}" for name in RUNTIMES)], "")
        self._texts[f"/proc/{HOST_PID}/mountinfo"] = mountinfo([*MOUNTS, *mounts])
        self._texts |= {f"/sys/fs/cgroup/{name}": "cpu io memory pids" for name in cgroups}
        if apparmor is not None:
            self._texts |= {
                "/sbin/apparmor_parser": "",
                "/sys/module/apparmor/parameters/enabled": "Y\n",
                "/sys/kernel/security/apparmor/profiles": "".join(
                    f"{n} (enforce)\n" for n in apparmor
                ),
            }
        self._texts |= dict(files)
        self._links = _LINKS | dict(links)
        self._directories = {"/", *_EMPTY_DIRECTORIES}
        for path in (*NODES, *self._texts, *self._links, *_EMPTY_DIRECTORIES, self._own):
            while (path := os.path.dirname(path)) != "/":
                self._directories.add(path)

    def _is_own(self, path):
        return f"{path}/".startswith(f"{self._own}/")

    def _resolve(self, path):
        """Follow links as the kernel would, but those of the real machine only in `own`."""
        resolved, pending, links_left = "/", path.split("/"), 40
        while pending:
            step = os.path.normpath(os.path.join(resolved, pending.pop(0)))
            is_link = self._is_own(step) and os.path.islink(step)
            target = os.readlink(step) if is_link else self._links.get(step)
            if target and links_left:
                links_left -= 1
                pending[:0] = target.split("/")
                resolved = "/" if target.startswith("/") else resolved
            elif self._is_own(step) or step in self._directories or not pending:
                resolved = step
            else:
                return "/absent"
        return resolved

    def _own_path(self, path):
        if not self._is_own(real := self._resolve(path)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return real

    def stat(self, path):
        if self._is_own(real := self._resolve(path)):
            return self._machine.stat(real)
        usual = 0o600 if real.endswith(".key") else 0o755
        kind, major, minor, permissions = NODES.get(real, ("", 0, 0, usual))
        if real.endswith((".sock", "/socket")) and real in self._texts:
            mode = stat.S_IFSOCK
        elif kind:
            mode = stat.S_IFCHR if kind == "c" else stat.S_IFBLK
        elif real in self._directories or real in self._texts:
            mode = stat.S_IFREG if real in self._texts else stat.S_IFDIR
        else:
            return None
        return SimpleNamespace(
            st_mode=mode | permissions,
            st_rdev=os.makedev(major, minor),
            st_dev=next(point for point in _MOUNT_POINTS if f"{real}/".startswith(f"{point}/")),
            st_ino=real,
            st_uid=0,
            st_gid=0,
            st_size=0,
            st_ctime_ns=0,
        )

    def list_directory(self, path):
        if self._is_own(real := self._resolve(path)):
            return self._machine.list_directory(real)
        known = (*NODES, *self._links, *self._texts, *self._directories - {"/"}, self._own)
        return sorted(os.path.basename(one) for one in known if os.path.dirname(one) == real)

    def real_path(self, path, root="/"):
        if root != "/" and self._is_own(self._resolve(root)):
            return self._machine.real_path(path, root)
        return self._resolve(path) if self.stat(path) else None

    def read_link(self, path):
        return self._machine.read_link(path) if self._is_own(path) else self._links.get(path)

    def read_file(self, path, limit=LARGEST_FILE):
        text = self._texts.get(self._resolve(path))
        if text is None:
            return self._machine.read_file(self._own_path(path), limit)
        return os.fsencode(text)

    def filesystem_size(self, path):
        is_own = self._is_own(self._resolve(path))
        return self._machine.filesystem_size(path) if is_own else None

    def soname(self, library):
        return self._machine.soname(library) if self._is_own(self._resolve(library)) else None

    def uname(self):
        """The architecture is the real one, for which the stand-in driver is compiled."""
        return os.uname_result(("Linux", "stand-in", self._kernel, "", os.uname().machine))

    def user_id(self):
        """The owner of the tests' files."""
        return os.stat(self._own).st_uid

    def open_tree(self, path):
        return self._machine.open_tree(self._own_path(path))

    def run_python(self, script, arguments, seconds):
        """The stand-in driver's NVML is a real library, which only a real process can load."""
        assert all(map(self._is_own, filter(None, arguments)))
        return self._machine.run_python(script, arguments, seconds)

    def own_hook(self, arguments):
        return {"path": "/stand-in/python", "args": ["python", "hook", *arguments], "env": []}

    def start_hook(self):
        return {"path": "/stand-in/ociwrap", "args": ["ociwrap", "check-start"], "env": []}

    def own_programs(self):
        return ["/opt/stand-in/bin"]

    def own_state(self):
        return ["/run/stand-in"]

    def device_rules_in(self, namespace):
        return []

    def limits_in_force(self):
        return {}

    def find_runtime(self, named):
        return self._runtime and f"/usr/bin/{self._runtime}"

    def ask_runtime(self, program, argument):
        return RUNTIMES[self._runtime].get(argument)

    def resize_tmpfs(self, path, size):
        raise AssertionError("judging carries out no effect")

    set_cpu_burst = resize_tmpfs
