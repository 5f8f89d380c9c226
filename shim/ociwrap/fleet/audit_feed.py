"""Follows the node's audit logs, from where the last agent stopped."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO

from ociwrap.base.call import SYSTEM_STATE
from ociwrap.base.lean import digest
from ociwrap.base.types import Json
from ociwrap.fleet import metrics, node
from ociwrap.state.audit_reading import parse_line
from ociwrap.state.audit_writer import TALLY_OF_LOSSES

VERSION = 1
NAME = "audit-position.json"


class AuditFeed:
    def __init__(self, directory: str) -> None:
        self._path = f"{directory}/{NAME}"
        # For each log, the file that was being read and the offset in it. A file goes by the
        # digest of its first line, since a rotation changes its name and reuses inodes.
        self._positions: dict[str, tuple[str, int]] = {}
        self._tally = 0
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads(node.path(self._path).read_bytes())
            if stored["version"] == VERSION:
                self._positions = {log: (one, int(at)) for log, (one, at) in stored["logs"].items()}
                self._tally = int(stored["lost"])
        self._saved = self._stored()

    def new_lines(self, logs: list[str]) -> Iterator[Json]:
        for log in logs:
            with ExitStack() as stack:
                yield from self._read(log, _open_both(log, stack))
        self._count_unwritten()
        if (stored := self._stored()) != self._saved:
            with suppress(OSError):  # then the next agent repeats some lines
                node.write(self._path, stored)
                self._saved = stored

    def _stored(self) -> bytes:
        return json.dumps(
            {"version": VERSION, "logs": self._positions, "lost": self._tally}
        ).encode()

    def _read(self, log: str, opened: dict[str, IO[bytes]]) -> Iterator[Json]:
        names = list(opened)
        known, offset = self._positions.get(log, ("", 0))
        if known and names and known not in names:
            metrics.LOST_LINES.inc()  # it was rotated twice, or removed. How many is not known
        for name in names[names.index(known) if known in names else 0 :]:
            opened[name].seek(offset if name == known else 0)
            while (text := opened[name].readline()).endswith(b"\n"):
                self._positions[log] = name, opened[name].tell()
                if line := parse_line(text):
                    yield line
                else:
                    metrics.LOST_LINES.inc()

    def _count_unwritten(self) -> None:
        size = 0
        with suppress(OSError):
            size = node.path(f"{SYSTEM_STATE}/{TALLY_OF_LOSSES}").stat().st_size
        metrics.LOST_LINES.inc(size - self._tally if size >= self._tally else size)  # a new boot
        self._tally = size


def _open_both(log: str, stack: ExitStack) -> dict[str, IO[bytes]]:
    """Open the log's files that have a line, the older first. A rotation meanwhile loses none."""
    opened = []
    for path in (log, f"{log}.1"):
        with suppress(OSError):
            fd = os.open(node.entry(path), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            stack.callback(os.close, fd)
            file = stack.enter_context(open(fd, "rb", closefd=False))  # noqa: SIM115
            if (first := file.readline()).endswith(b"\n"):
                opened.append((digest(first), file))
    return dict(reversed(opened))
