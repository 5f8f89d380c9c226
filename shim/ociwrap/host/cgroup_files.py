"""One container's cgroup, on v1, hybrid or v2."""

from __future__ import annotations

import errno
import posix

from ociwrap.base import files
from ociwrap.base.errors import Failure
from ociwrap.host.cgroups import ROOT
from ociwrap.linux import native


class WriteError(Failure):
    def __init__(self, path: str, value: str, number: int) -> None:
        name = errno.errorcode.get(number, number)
        super().__init__(f'cannot write "{value}" to {path}: {posix.strerror(number)} ({name})')
        self.file = path.rpartition("/")[2]
        self.errno = number


class Cgroup:
    """A cgroup's files. A file's name starts with its controller, which picks the v1 directory."""

    def __init__(self, paths: dict[str, str]) -> None:
        """Take the directory of each v1 controller, and that of v2 under the empty name."""
        self.is_v2 = files.exists(f"{ROOT}/cgroup.controllers")
        self._paths = paths

    @classmethod
    def of_process(cls, pid: int | str) -> Cgroup:
        paths: dict[str, str] = {}
        for line in files.read_file(f"/proc/{pid}/cgroup")[0].decode().splitlines():
            _, controllers, path = line.split(":", 2)
            for name in controllers.split(","):
                paths[name] = f"{ROOT}/{name}{path}".replace("//", "/")
        return cls(paths)

    def directory(self, controller: str) -> str | None:
        return self._paths.get("" if self.is_v2 else controller)

    def path(self, file: str) -> str:
        controller = file.partition(".")[0]
        return f"{self.directory(controller) or f'{ROOT}/(no {controller} controller)'}/{file}"

    def read(self, file: str) -> str | None:
        """Read one of the cgroup's files. Return None if this kernel lacks it."""
        try:
            data, _ = files.read_file(self.path(file))
        except FileNotFoundError:
            return None
        return data.decode().strip()

    def write(self, writes: list[tuple[str, str]]) -> list[WriteError]:
        """Write values, in order within each directory. Go on after a failure, and list them."""
        by_directory: dict[str, list[tuple[str, str]]] = {}
        for file, value in writes:
            by_directory.setdefault(self.path(file).rpartition("/")[0], []).append((file, value))
        failures = []
        for directory, batch in by_directory.items():
            try:
                fd = posix.open(directory, posix.O_PATH | posix.O_DIRECTORY)
            except OSError as error:
                numbers = [error.errno or errno.EIO] * len(batch)
            else:
                numbers = native.write_files(fd, batch)
                posix.close(fd)
            failures += [
                WriteError(f"{directory}/{file}", value, number)
                for (file, value), number in zip(batch, numbers, strict=True)
                if number
            ]
        return failures

    @property
    def unit(self) -> str | None:
        """Name the systemd scope, if the path has one. crun puts the container a level below."""
        parts = (self.directory("devices") or "").split("/")[-2:]
        is_managed = files.exists("/run/systemd/system")
        return next((part for part in parts if is_managed and part.endswith(".scope")), None)

    @property
    def of_unit(self) -> Cgroup | None:
        """Return the scope's cgroup, if it lies above this one and so has limits of its own."""
        above, _, last = (self.directory("") or "").rpartition("/")
        return Cgroup({"": above}) if self.is_v2 and self.unit not in (None, last) else None

    def pids(self) -> list[int]:
        found: list[int] = []
        pending = list(filter(None, [self.directory("devices")]))
        while pending:
            directory = pending.pop()
            try:
                found += map(int, files.read_file(f"{directory}/cgroup.procs")[0].split())
                with posix.scandir(directory) as entries:
                    pending += [entry.path for entry in entries if entry.is_dir()]
            except FileNotFoundError:
                pass  # it has been removed meanwhile
        return sorted(set(found))
