"""What a step can learn of a machine. machine.py answers for the real one."""

from __future__ import annotations

import _stat
import errno
import time
from abc import ABC, abstractmethod

from ociwrap.base import files, globs
from ociwrap.base.errors import Failure
from ociwrap.base.lean import join_path
from ociwrap.linux.devices import device_of
from ociwrap.linux.mount_table import MountTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from os import stat_result, uname_result
    from typing import Any, Literal, TypeVar

    from ociwrap.host.image import ImageRoot
    from ociwrap.linux.devices import Devices
    from ociwrap.oci.subject import Subject
    from ociwrap.oci.types import DeviceRule, Hook

    _Fact = TypeVar("_Fact")
    InForce = dict[Literal["quota", "period", "burst", "memory"], int]

# A file's times move in the kernel's ticks, so a second change within one leaves no trace.
_LONGEST_TICK_NS = 10_000_000
_MOUNT_TABLE = "/proc/self/mountinfo"
_LARGEST_MOUNT_TABLE = 1024 * files.MIB  # a node that leaks mounts must still start containers


class Unreadable(Exception):
    """A fact that exists but cannot be learned, for lack of privilege or of a live process."""

    def __init__(self, path: str, error: OSError) -> None:
        super().__init__(f"cannot read {path}: {error.strerror}")


class Gone(Unreadable):
    """A namespace whose process has ended. The runtime cannot join it either."""


def unless_absent(read: Callable[[str], _Fact], path: str) -> _Fact | None:
    """Turn the OSError of a missing file into None, and any other into Unreadable."""
    try:
        return read(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Unreadable(path, error) from None


class Host(ABC):
    """A machine, as one call sees it. Each fact is read when a step first asks for it.

    Unless a method says otherwise, it returns None or an empty list for what is absent, and raises
    Unreadable for any other failure.
    """

    def __init__(
        self, bundle: str, container_id: str = "", flags: dict[str, str] | None = None
    ) -> None:
        """Take the runtime's flags. Without a container id, use the bundle's name for it."""
        self.bundle = bundle
        self.container_id = container_id or bundle.rstrip("/").rpartition("/")[2]
        self.flags = flags or {}
        self._known: dict[object, Any] = {}

    @abstractmethod
    def stat(self, path: str) -> stat_result | None: ...
    @abstractmethod
    def list_directory(self, path: str) -> list[str]: ...
    @abstractmethod
    def real_path(self, path: str, root: str = "/") -> str | None:
        """Follow the links of a path that starts with `root`, without leaving that directory."""

    @abstractmethod
    def read_link(self, path: str) -> str | None:
        """Return a link's target, or None for anything else."""

    @abstractmethod
    def read_file(self, path: str, limit: int = files.LARGEST_FILE) -> bytes:
        """Read a regular file. Raises OSError, even if it is absent."""

    @abstractmethod
    def filesystem_size(self, path: str) -> int | None: ...
    @abstractmethod
    def soname(self, library: str) -> str | None: ...
    @abstractmethod
    def uname(self) -> uname_result: ...
    @abstractmethod
    def user_id(self) -> int: ...
    @abstractmethod
    def open_tree(self, path: str) -> ImageRoot:
        """Open a directory as a root that no link can leave. Raises OSError."""

    @abstractmethod
    def run_python(self, script: str, arguments: list[str], seconds: int) -> str:
        """Run one of ociwrap's scripts, and return its last line. Raises ChildProcessError."""

    @abstractmethod
    def find_runtime(self, named: str | None) -> str | None:
        """Find the program that the policy's `runtime` stands for."""

    @abstractmethod
    def ask_runtime(self, program: str, argument: str) -> str | None:
        """Run the runtime with one argument, and return its output, or None if it fails."""

    @abstractmethod
    def own_hook(self, arguments: list[str]) -> Hook:
        """Build a hook that runs ociwrap_hooks with these arguments."""

    @abstractmethod
    def start_hook(self) -> Hook:
        """Build the hook in which the launcher makes the checks that `start` would."""

    @abstractmethod
    def own_programs(self) -> list[str]:
        """List ociwrap's installation, the engine's PATH, and the files of each policy in use."""

    @abstractmethod
    def own_state(self) -> list[str]:
        """List where ociwrap and the runtime keep their state, and the calling engine's sockets."""

    @abstractmethod
    def device_rules_in(self, namespace: str) -> list[list[DeviceRule]]:
        """List the device rules of each other live container in a Kubernetes namespace."""

    @abstractmethod
    def limits_in_force(self) -> InForce:
        """Read the container's limits from the kernel, as far as its cgroup can be found."""

    def namespace_labels(self, subject: Subject, is_needed: bool) -> dict[str, str]:
        """Wait less long for those of a pod that starts regardless. Raises Failure, with why."""
        raise Failure("only a node of its cluster can learn them")

    # Only an effect may call these two. They raise OSError.
    @abstractmethod
    def resize_tmpfs(self, path: str, size: int) -> None: ...
    @abstractmethod
    def set_cpu_burst(self, microseconds: int) -> None: ...

    def cached(
        self,
        name: tuple[str, str],
        key: object,
        make: Callable[[], _Fact],
        is_whole: Callable[[_Fact], bool] = bool,
        is_current: Callable[[_Fact], bool] | None = None,
    ) -> _Fact:
        """Get a slow result. A real machine keeps it for later calls with the same key.

        `name` is a kind and a path. Only a result that `is_whole` is kept. `is_current` checks a
        kept one against the files that it came from, where the key cannot name them beforehand.
        """
        return make()

    def launcher_hook(self, arguments: list[str]) -> Hook:
        """Build a hook that runs the launcher with these arguments."""
        return self.start_hook() | {"args": ["ociwrap", *arguments]}

    def once(self, name: object, learn: Callable[[], _Fact]) -> _Fact:
        """Learn a fact at the first call with this name, and remember it."""
        if name not in self._known:
            self._known[name] = learn()
        return self._known[name]  # type: ignore[no-any-return]

    def stamp(self, path: str) -> str:
        """Return a text for a cache's key, which differs from any after the file's next change."""
        now, status = time.time_ns(), self.stat(path)
        if status and abs(now - status.st_ctime_ns) < _LONGEST_TICK_NS:
            return f"changing at {now}"
        return files.stamp(status)

    def read_bytes(self, path: str) -> bytes | None:
        return unless_absent(self.read_file, path)

    def read_text(self, path: str) -> str | None:
        data = self.read_bytes(path)
        return None if data is None else data.decode(errors="surrogateescape")

    def device(self, path: str) -> Devices | None:
        """Return the device that a device node, or a link to one, stands for."""
        status = self.stat(path)
        return device_of(status) if status else None

    def is_directory(self, path: str) -> bool:
        status = self.stat(path)
        return bool(status and _stat.S_ISDIR(status.st_mode))

    def is_same_file(self, path: str, other_path: str) -> bool:
        one, other = self.stat(path), self.stat(other_path)
        return bool(one and other and (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino))

    def is_regular(self, path: str) -> bool:
        status = self.stat(path)
        return bool(status and _stat.S_ISREG(status.st_mode))

    def expand(self, pattern: str, top: str = "", with_links: bool = False) -> list[str]:
        """List the existing paths that a pattern matches below `top`, which is no pattern.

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
        """Find the device node at a path, or all of those below it on the same filesystem."""
        device = self.device(path)
        if device or not self.is_directory(path):
            return {path: device} if device else {}
        found = {}
        top, real = self.stat(path), self.real_path(path) or path
        for name in self.list_directory(path):
            child = join_path(path, name)
            status = self.stat(child)
            is_local = top and status and status.st_dev == top.st_dev
            # Follow no link to a directory, since it may lead in a circle.
            if self.device(child) or (is_local and self.real_path(child) == join_path(real, name)):
                found.update(self.devices_at(child))
        return found

    def is_host_namespace(self, kind: str, path: str) -> bool:
        """Test whether a namespace file is the host's own."""
        # Compare inodes: a hostPID pod's containers join the host's by the sandbox's pid.
        path = join_path(self.bundle, path)
        if not self.stat(path):
            raise Gone(path, OSError(errno.ENOENT, "its process is gone"))
        return self.is_same_file(path, f"/proc/self/ns/{kind}")

    def mount_table(self) -> MountTable:
        return self.once(MountTable, self._read_mount_table)

    def _read_mount_table(self) -> MountTable:
        try:
            data = self.read_file(_MOUNT_TABLE, _LARGEST_MOUNT_TABLE)
        except OSError as error:
            raise Unreadable(_MOUNT_TABLE, error) from None
        return MountTable(data.decode(errors="surrogateescape"))
