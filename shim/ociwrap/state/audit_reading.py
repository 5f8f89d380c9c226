"""Reads the audit log: the older file, the current one, and on request what is added later."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

from ociwrap.base.errors import Failure, cause_of
from ociwrap.base.types import Json
from ociwrap.state.audit import VERSION

KINDS = ("violations", "edits", "warnings")
_MEMBERS = {"time", "verb", "id", "namespace", "pod", "container", "sandbox", "verdict", "error"}
_FINDING_MEMBERS = {"rule", "message", "remedy", "audited"}
_PAUSE_SECONDS = 0.2


def findings_of(line: Json) -> list[tuple[str, Json]]:
    """List a line's findings, each with its kind: "violation", "edit" or "warning"."""
    return [(kind[:-1], finding) for kind in KINDS for finding in line[kind]]


def read_log(path: str, follows: bool, warn: Callable[[str], None]) -> Iterator[Json]:
    # Both are opened first, so that a rotation meanwhile loses nothing.
    current, older = _open(path), _open(f"{path}.1")
    if not (current or older or follows):
        raise Failure(
            f"there is no audit log at {path}; nothing has been logged, or --file is needed"
        )
    if older and not (current and os.path.sameopenfile(older.fileno(), current.fileno())):
        yield from _lines(older, warn)
    while True:
        is_replaced = not current or not _is_at(current, path)
        if current:
            yield from _lines(current, warn)
        if not follows:
            return
        if is_replaced and (newer := _open(path)):
            if current:
                current.close()
            current = newer
        else:
            time.sleep(_PAUSE_SECONDS)


def _open(path: str) -> IO[bytes] | None:
    try:
        return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Failure(f"cannot read {path}: {cause_of(error)}") from None


def _is_at(file: IO[bytes], path: str) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    return False


def _lines(file: IO[bytes], warn: Callable[[str], None]) -> Iterator[Json]:
    while text := file.readline():
        if not text.endswith(b"\n"):  # its writer has not finished
            file.seek(-len(text), os.SEEK_CUR)
            return
        try:
            line = json.loads(text)
            is_sound = line["version"] == VERSION and line.keys() >= {*_MEMBERS, *KINDS}
            is_sound = is_sound and isinstance(line.get("omitted", 0), int)
            is_sound = is_sound and all(f.keys() >= _FINDING_MEMBERS for _, f in findings_of(line))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            is_sound = False
        if is_sound:
            yield line
        elif text.strip():
            start = file.tell() - len(text)
            warn(f"skipped a line at byte {start}: it is not of version {VERSION}")
