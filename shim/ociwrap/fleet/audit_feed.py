"""Follows the node's audit logs, from where the last agent stopped."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from ociwrap.base.call import SYSTEM_STATE
from ociwrap.base.types import Json
from ociwrap.fleet import metrics, node
from ociwrap.state.audit_follower import LogFollower, open_log
from ociwrap.state.audit_reading import parse_line
from ociwrap.state.audit_writer import TALLY_OF_LOSSES

VERSION = 1
NAME = "audit-position.json"


class AuditFeed:
    def __init__(self, directory: str) -> None:
        self._path = f"{directory}/{NAME}"
        self._followers: dict[str, LogFollower] = {}
        self._tally = 0
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads(node.path(self._path).read_bytes())
            if stored["version"] == VERSION:
                for log, (file_id, offset) in stored["logs"].items():
                    self._followers[log] = _follower(log, file_id, int(offset))
                self._tally = int(stored["lost"])
        self._saved = self._stored()

    def new_lines(self, logs: list[str]) -> Iterator[Json]:
        for log in logs:
            with suppress(OSError):  # it is tried again from the same place
                yield from _parsed(self._followers.setdefault(log, _follower(log)))
        self._count_unwritten()
        if (stored := self._stored()) != self._saved:
            with suppress(OSError):  # then the next agent repeats some lines
                node.write(self._path, stored)
                self._saved = stored

    def _stored(self) -> bytes:
        begun = [one for one in self._followers.values() if one.file_id]
        logs = {one.path: (one.file_id, one.offset) for one in begun}
        return json.dumps({"version": VERSION, "logs": logs, "lost": self._tally}).encode()

    def _count_unwritten(self) -> None:
        size = 0
        with suppress(OSError):
            size = node.path(f"{SYSTEM_STATE}/{TALLY_OF_LOSSES}").stat().st_size
        metrics.LOST_LINES.inc(size - self._tally if size >= self._tally else size)  # a new boot
        self._tally = size


def _parsed(follower: LogFollower) -> Iterator[Json]:
    for text in follower.new_lines():
        if line := parse_line(text):
            yield line
        else:
            metrics.LOST_LINES.inc()


def _follower(log: str, file_id: str = "", offset: int = 0) -> LogFollower:
    """A gap counts as one lost line, since how many it held is not known."""
    return LogFollower(log, _open_on_node, metrics.LOST_LINES.inc, file_id, offset)


def _open_on_node(path: str) -> IO[bytes] | None:
    try:
        return open_log(str(node.entry(path)), os.O_NOFOLLOW)
    except OSError:
        return None
