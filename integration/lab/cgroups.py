"""A cgroup of the lab's own in each hierarchy. Nothing outside it is written."""

import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Hierarchy(NamedTuple):
    mount_point: Path
    type: str
    options: str


def hierarchies() -> list[Hierarchy]:
    rows = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    found = {row[1]: row for row in rows if row[1].startswith("/sys/fs/cgroup")}
    return [Hierarchy(Path(r[1]), r[2], r[3]) for r in found.values() if r[2].startswith("cgroup")]


class Cgroup:
    def __init__(self) -> None:
        name = f"ociwrap-lab-{uuid.uuid4().hex[:8]}"
        self.directories = [hierarchy.mount_point / name for hierarchy in hierarchies()]

    def create(self) -> None:
        for directory in self.directories:
            directory.mkdir()
            if (directory / "tasks").exists() and (directory / "cpuset.mems").exists():
                for name in ("cpuset.cpus", "cpuset.mems"):  # v1 takes no process until it has both
                    (directory / name).write_text((directory.parent / name).read_text())

    def hand_down_controllers(self) -> None:
        """On v2, a cgroup whose children have controllers can hold no process itself."""
        for directory in self.directories:
            if (directory / "cgroup.controllers").exists():
                (directory / "init").mkdir()
                for pid in (directory / "cgroup.procs").read_text().split():
                    (directory / "init" / "cgroup.procs").write_text(pid)
                for controller in (directory / "cgroup.controllers").read_text().split():
                    (directory / "cgroup.subtree_control").write_text(f"+{controller}")

    def join_command(self) -> list[str]:
        """A prefix that runs a command inside this cgroup."""
        leaves = [d / "init" if (d / "init").exists() else d for d in self.directories]
        script = 'while [ "$1" != -- ]; do echo $$ >"$1" || exit; shift; done; shift; exec "$@"'
        return ["/bin/sh", "-c", script, "join", *(str(d / "cgroup.procs") for d in leaves), "--"]

    def thaw(self) -> None:
        """On v1, a frozen process cannot die."""
        for directory in self.directories:
            for state in directory.rglob("freezer.state"):
                state.write_text("THAWED")

    def remove(self) -> None:
        deadline = time.monotonic() + 30
        while remaining := [directory for directory in self.directories if directory.exists()]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{remaining[0]} is still busy")
            for directory in remaining:
                for procs in sorted(directory.rglob("cgroup.procs"), key=lambda p: -len(p.parts)):
                    with suppress(OSError):
                        procs.parent.rmdir()
            time.sleep(0.02)
