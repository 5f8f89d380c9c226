"""A record for each container pins its runtime and settings. docs/architecture.md has the format.

ociwrap has become the runtime by the time a container is made or deleted, so it never sees the
result. Instead a record is dead once its maker has exited and the runtime has no state for it.
"""

from __future__ import annotations

import posix
import time

from ociwrap import files
from ociwrap.call import variable
from ociwrap.errors import Failure
from ociwrap.lean import absolute_path, dump_json, load_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    from ociwrap.decision import Decision
    from ociwrap.policy.keys import Settings

    class Record(TypedDict):
        runtime: str
        bundle: str
        maker: str
        policy: str
        settings: Settings


_HEADER = "ociwrap-record 1"
# Each create looks at this many records, so that its cost does not grow with the node.
_SWEEP_SIZE = 8
# A younger record is left alone, unless the launcher has backdated it on `delete`.
_SWEEP_AFTER_SECONDS = 60


class Records:
    """The records of one --root."""

    def __init__(self, root: str) -> None:
        self._directory = variable("OCIWRAP_RECORDS")
        if root:
            self._roots = [absolute_path(root)]
        else:
            bases = filter(None, ("/run", variable("XDG_RUNTIME_DIR")))
            self._roots = [f"{base}/{name}" for base in bases for name in ("runc", "crun")]

    def add(
        self, container_id: str, runtime: str, bundle: str, decision: Decision, foreground: bool
    ) -> None:
        if not self._directory:
            return
        record: Record = {
            "runtime": runtime,
            "bundle": bundle,
            "maker": _process_identity(posix.getppid()),
            "policy": decision.policy,
            "settings": decision.settings,
        }
        try:
            files.make_private_directory(variable("OCIWRAP_STATE_DIR") or "")
            files.make_private_directory(self._directory)
            lock = posix.open(f"{self._directory}.lock", posix.O_RDWR | posix.O_CREAT, 0o600)
            try:
                posix.lockf(lock, posix.F_LOCK, 0)
                if self._is_live(container_id):
                    raise Failure(
                        f"container {container_id} already exists; delete it or choose another id"
                    )
                self._sweep()
                self._write(container_id, record)
                if foreground:  # no `delete` will come to backdate it
                    posix.utime(self._path(container_id), (0, 0))
            finally:
                posix.close(lock)
        except OSError as error:
            raise Failure(
                f"cannot record the container in {error.filename or self._directory}: "
                f"{error.strerror}; the state directory must be private and have free space"
            ) from None

    def _path(self, container_id: str) -> str:
        return f"{self._directory}/{container_id}"

    def _write(self, container_id: str, record: Record) -> None:
        text = f"{_HEADER}\n{record['runtime']}\n{dump_json(record)}\n"
        files.write_atomically(self._path(container_id), text.encode(errors="surrogateescape"))

    def _read(self, container_id: str) -> Record | None:
        try:
            header, _, body = files.read_private(self._path(container_id)).split(b"\n", 2)
            record: Record = load_json(body.decode())
        except (OSError, ValueError):
            return None
        return record if header.decode() == _HEADER else None

    def _is_live(self, container_id: str) -> bool:
        if not files.exists(self._path(container_id)):
            return False
        if any(files.exists(f"{root}/{container_id}") for root in self._roots):
            return True
        record = self._read(container_id)
        maker = record["maker"] if record else ""
        return bool(maker) and _process_identity(int(maker.split()[0])) == maker

    def _sweep(self) -> None:
        names = posix.listdir(self._directory)
        start = int.from_bytes(posix.urandom(4)) % (len(names) or 1)
        for name in (names[start:] + names[:start])[:_SWEEP_SIZE]:
            age = time.time() - posix.lstat(self._path(name)).st_mtime
            if age > _SWEEP_AFTER_SECONDS and not self._is_live(name):
                files.remove(self._path(name))


def _process_identity(pid: int) -> str:
    """The pid with its start time, which tells it from a later process; empty once it exits."""
    try:
        fields = files.read_file(f"/proc/{pid}/stat")[0].rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if fields[0] == b"Z" else f"{pid} {fields[19].decode()}"
