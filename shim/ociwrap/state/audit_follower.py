"""Follows a log whose full file is moved to PATH.1, for `ociwrap audit` and for the agent."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from ociwrap.base.lean import digest


@dataclass
class LogFollower:
    path: str
    open_file: Callable[[str], IO[bytes] | None]  # gives None for a file that is not there
    on_gap: Callable[[], None]  # the log was rotated twice, or removed, since it was last read
    # The file that was last read goes by the digest of its first line, since a rotation changes
    # its name and reuses inodes.
    file_id: str = ""
    offset: int = 0
    _older_id: str = ""  # the file before that one, which stays when only the current one goes

    def new_lines(self, with_unfinished: bool = False) -> Iterator[bytes]:
        """Read on from where the last call stopped. By default a line waits for its newline."""

        def is_ready(line: bytes) -> bool:
            return bool(line) if with_unfinished else line.endswith(b"\n")

        with ExitStack() as stack:
            starts = [(file.readline(), file) for file in self._open_both(stack)]
            files = [(digest(first), file) for first, file in starts if is_ready(first)]
            files = [(name, file) for name, file in files if name != self._older_id]
            known = [index for index, (name, _) in enumerate(files) if name == self.file_id]
            if self.file_id and files and not known:
                self.on_gap()
            start, offset = (known[-1], self.offset) if known else (0, 0)
            for name, file in files[start:]:
                file.seek(offset)
                while is_ready(line := file.readline()):
                    self.file_id, self.offset = name, file.tell()
                    yield line
                offset = 0
            if len(files) == 2 and files[0][0] != files[1][0]:
                self._older_id = files[0][0]

    def _open_both(self, stack: ExitStack) -> list[IO[bytes]]:
        """List the log's files, the older first. A rotation meanwhile loses no line."""
        files: list[IO[bytes]] = []
        for path in (self.path, f"{self.path}.1"):
            if file := self.open_file(path):
                files.insert(0, stack.enter_context(file))
        if len(files) == 2 and os.path.sameopenfile(files[0].fileno(), files[1].fileno()):
            return files[:1]  # it was rotated between the two
        return files


def open_log(path: str, flags: int = 0) -> IO[bytes]:
    """Open one of the files, without waiting if it is a FIFO."""
    return open(path, "rb", opener=lambda name, mode: os.open(name, mode | os.O_NONBLOCK | flags))
