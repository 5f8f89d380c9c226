"""Facts about this machine, read when a step first asks. Steps do no I/O of their own."""

from __future__ import annotations

import _stat
import errno
import posix

from ociwrap import files, globs
from ociwrap.devices import Devices
from ociwrap.lean import join_path, real_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from os import stat_result

    from ociwrap.cdi.registry import Registry
    from ociwrap.image.root import ImageRoot
    from ociwrap.mount_table import MountTable
    from ociwrap.nvidia.driver import Driver
    from ociwrap.policy.keys import Settings
    from ociwrap.records import Records
    from ociwrap.spec.access import Json

_ABSENT = (errno.ENOENT, errno.ENOTDIR)


class Unreadable(Exception):
    """A fact that exists but cannot be learned, for lack of privilege or of a live process."""

    def __init__(self, path: str, error: OSError) -> None:
        super().__init__(f"cannot read {path}: {error.strerror}")


class Host:
    """Methods return None or nothing for what is absent, and raise Unreadable otherwise."""

    def __init__(
        self, bundle: str, container_id: str = "", flags: dict[str, str] | None = None
    ) -> None:
        """Without an id, as under `spec --check`, the bundle's name stands for it."""
        self.bundle = bundle
        self.container_id = container_id or bundle.rstrip("/").rpartition("/")[2]
        self.flags = flags or {}
        self._mount_table: MountTable | None = None
        self._statuses: dict[str, stat_result | None] = {}
        self._real_roots: dict[str, str] = {}
        self._driver: Driver | None = None
        self._cdi: Registry | None = None
        self.records: Records | None = None

    def stat(self, path: str) -> stat_result | None:
        if path not in self._statuses:
            self._statuses[path] = _unless_absent(posix.stat, path)
        return self._statuses[path]

    def list_directory(self, path: str) -> list[str]:
        return sorted(_unless_absent(posix.listdir, path) or ())

    def real_path(self, path: str) -> str | None:
        return _unless_absent(real_path, path)

    def real_path_below(self, root: str, path: str) -> str | None:
        """For a path that starts with a root, within which its links are to be followed."""
        if root == "/":
            return self.real_path(path)
        from ociwrap.native import open_in_root

        def resolve(path: str) -> str:
            top = self._real_roots.get(root) or self._real_roots.setdefault(root, real_path(root))
            below = path.removeprefix(top if path.startswith(top) else root.rstrip("/"))
            fds = [posix.open(root, posix.O_PATH)]
            try:
                fds.append(open_in_root(fds[0], below or "/", posix.O_PATH))
                return posix.readlink(f"/proc/self/fd/{fds[1]}")
            finally:
                for fd in fds:
                    posix.close(fd)

        return _unless_absent(resolve, path)

    def read_bytes(self, path: str) -> bytes | None:
        found = _unless_absent(files.read_file, path)
        return found[0] if found else None

    def read_text(self, path: str) -> str | None:
        data = self.read_bytes(path)
        return None if data is None else data.decode(errors="surrogateescape")

    def device(self, path: str) -> Devices | None:
        """The device that a node, or a link to one, stands for."""
        status = self.stat(path)
        if not status or not (_stat.S_ISCHR(status.st_mode) or _stat.S_ISBLK(status.st_mode)):
            return None
        kind = "c" if _stat.S_ISCHR(status.st_mode) else "b"
        return Devices(kind, posix.major(status.st_rdev), posix.minor(status.st_rdev))

    def is_directory(self, path: str) -> bool:
        status = self.stat(path)
        return bool(status and _stat.S_ISDIR(status.st_mode))

    def is_same_file(self, path: str, other_path: str) -> bool:
        one, other = self.stat(path), self.stat(other_path)
        return bool(one and other and (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino))

    def is_on_filesystem_of(self, path: str, mount_point: str) -> bool:
        """False when nothing is mounted at the mount point."""
        one, top = self.stat(path), self.stat(mount_point)
        parent = self.stat(mount_point.rpartition("/")[0] or "/")
        return bool(one and top and parent and one.st_dev == top.st_dev != parent.st_dev)

    def is_regular(self, path: str) -> bool:
        status = self.stat(path)
        return bool(status and _stat.S_ISREG(status.st_mode))

    def expand(self, pattern: str, top: str = "", with_links: bool = False) -> list[str]:
        """The existing paths that a pattern matches, below a directory whose name is no pattern.

        `with_links` leaves it to the caller to find out which of them exist.
        """
        paths = [top.rstrip("/")]
        for part in filter(None, pattern.split("/")):
            paths = [
                f"{path}/{name}"
                for path in paths
                for name in (self.list_directory(path or "/") if globs.is_pattern(part) else [part])
                if globs.matches(part, name)
            ]
        return [path or "/" for path in paths if with_links or self.stat(path or "/")]

    def devices_at(self, path: str) -> dict[str, Devices]:
        """The node at a path, or every node below it on the same filesystem."""
        device = self.device(path)
        if device or not self.is_directory(path):
            return {path: device} if device else {}
        found = {}
        top, real = self.stat(path), self.real_path(path) or path
        for name in self.list_directory(path):
            child = join_path(path, name)
            status = self.stat(child)
            if self.device(child) or (
                top
                and status
                and status.st_dev == top.st_dev
                and self.real_path(child) == join_path(real, name)  # a link may lead in a circle
            ):
                found.update(self.devices_at(child))
        return found

    def is_host_namespace(self, kind: str, path: str) -> bool:
        """By inode: in a hostPID pod, containers join the host's namespace by the sandbox's pid."""
        path = join_path(self.bundle, path)
        if not self.stat(path):
            raise Unreadable(path, OSError(errno.ENOENT, "its process is gone"))
        return self.is_same_file(path, f"/proc/self/ns/{kind}")

    def mount_table(self) -> MountTable:
        from ociwrap.mount_table import MountTable

        if not self._mount_table:
            self._mount_table = MountTable(self.read_text("/proc/self/mountinfo") or "")
        return self._mount_table

    def filesystem_size(self, path: str) -> int | None:
        found = _unless_absent(posix.statvfs, path)
        return found.f_blocks * found.f_frsize if found else None

    def seccomp_profile(self, path: str) -> Json:
        """Raises Failure."""
        from ociwrap.spec.seccomp import read_profile

        return read_profile(path)

    def image(self, root: str) -> ImageRoot | None:
        from ociwrap.image.root import ImageRoot

        return _unless_absent(ImageRoot, join_path(self.bundle, root))

    def cdi(self, settings: Settings) -> Registry:
        from ociwrap.cdi.registry import Registry

        self._cdi = self._cdi or Registry(self, settings["cdi.spec-dirs"])
        return self._cdi

    def has_nvidia_module(self, settings: Settings) -> bool:
        return self.is_directory(join_path(settings["nvidia.proc-root"], "proc/driver/nvidia"))

    def nvidia_driver(self, settings: Settings) -> Driver:
        from ociwrap.nvidia.driver import Driver

        self._driver = self._driver or Driver(self, settings)
        return self._driver

    def soname(self, library: str) -> str | None:
        from ociwrap.elf import read_soname

        return _unless_absent(read_soname, library)

    def device_rules_in(self, namespace: str) -> list[list[Json]]:
        """Those of the namespace's other live containers. `spec --check` sees none."""
        live = self.records.live_and_locked() if self.records else {}
        return [
            outline.get("device_rules") or []
            for name, record in live.items()
            if name != self.container_id and (outline := record.get("outline"))
            if outline["annotations"].get("io.kubernetes.cri.sandbox-namespace") == namespace
        ]


if TYPE_CHECKING:
    from typing import TypeVar

    _Fact = TypeVar("_Fact")


def _unless_absent(read: Callable[[str], _Fact], path: str) -> _Fact | None:
    try:
        return read(path)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise Unreadable(path, error) from None
