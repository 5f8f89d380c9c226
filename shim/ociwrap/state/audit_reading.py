"""Reads audit lines: from the log and its older file, or from among the lines of other programs."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import IO

from ociwrap.base.errors import Failure, cause_of
from ociwrap.base.types import Json
from ociwrap.decision.types import RuleId
from ociwrap.state.audit import VERSION
from ociwrap.state.audit_follower import LogFollower, open_log

KINDS = ("violations", "edits", "warnings")
_MEMBERS = {"time", "verb", "id", "namespace", "pod", "container", "sandbox", "verdict", "error"}
_FINDING_MEMBERS = {"rule", "message", "remedy", "audited"}
_PAUSE_SECONDS = 0.2
_START = re.compile(rb'{\s*"version":\s*\d+,\s*"time"')
# The log has no message for these where it could quote a variable's value.
_WITHHELD: dict[RuleId, str] = {
    "nvidia.request-ignored": "ignored a request for GPUs, or for extras, made by a variable",
    "nvidia.unknown-device": "a variable asks for a GPU or an IMEX channel that the host lacks",
    "nvidia.not-allowed": "a variable asks for a GPU that the policy does not allow",
    "nvidia.too-many": "a variable asks for more GPUs than the policy allows",
    "nvidia.capability": "a variable asks for a driver capability that the host does not give",
    "nvidia.requirement": "the host does not meet a requirement that a variable states",
    "nvidia.no-driver": "a variable asks for a GPU, and the driver is missing or broken",
    "nvidia.no-uvm": "the nvidia-uvm module is not loaded, so CUDA will fail",
    "cdi.unknown-device": "a variable asks for a device that no CDI file defines",
    "cdi.conflict": "a variable asks for a device that two CDI files define",
    "cdi.stale": "a variable asks for a device whose CDI file does not match the host",
    "cdi.bad-file": "a variable asks for a device of a kind that has a faulty CDI file",
}
_GIVEN = "gave the container what a variable asks for"


def findings_of(line: Json) -> list[tuple[str, Json]]:
    """List a line's findings, each with its kind: "violation", "edit" or "warning"."""
    return [(kind[:-1], finding) for kind in KINDS for finding in line[kind]]


def reason_of(finding: Json) -> str:
    """Return a finding's message, or where the log withholds that, what its rule id means."""
    return finding["message"] or _WITHHELD.get(finding["rule"], _GIVEN)


def parse_line(text: bytes) -> Json | None:
    """Read an audit line, past what a log pipeline has put before it. Else return None."""
    start = _START.search(text)
    try:
        line: Json = json.loads(text[start.start() if start else 0 :])
        is_sound = line["version"] == VERSION and line.keys() >= {*_MEMBERS, *KINDS}
        is_sound = is_sound and isinstance(line.get("omitted", 0), int)
        is_sound = is_sound and all(f.keys() >= _FINDING_MEMBERS for _, f in findings_of(line))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return line if is_sound else None


def read_stream(stream: IO[bytes], name: str, warn: Callable[[str], None]) -> Iterator[Json]:
    """Read to the end. Skip other programs' lines, and warn of ours that cannot be read."""
    for number, text in enumerate(stream, 1):
        if line := parse_line(text):
            yield line
        elif _is_damaged(text):
            warn(f"{name}:{number}: skipped a line: it is cut short, or not of version {VERSION}")


def _is_damaged(text: bytes) -> bool:
    return bool(_START.search(text)) or (text.startswith(b"{") and b"}" not in text)


def read_log(path: str, follows: bool, warn: Callable[[str], None]) -> Iterator[Json]:
    gap = f"lines may be missing: {path} was removed, or rotated twice"
    follower = LogFollower(path, _open, lambda: warn(gap))
    while True:
        for text in follower.new_lines(with_unfinished=not follows):
            if line := parse_line(text):
                yield line
            elif text.endswith(b"\n") and _is_damaged(text):  # else its writer has not finished
                start = follower.offset - len(text)
                warn(f"skipped a line at byte {start}: it is not of version {VERSION}")
        if not follows:
            break
        time.sleep(_PAUSE_SECONDS)
    if not (os.path.exists(path) or os.path.exists(f"{path}.1")):
        raise Failure(
            f"there is no audit log at {path}; nothing has been logged, or --file is needed"
        )


def _open(path: str) -> IO[bytes] | None:
    try:
        return open_log(path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Failure(f"cannot read {path}: {cause_of(error)}") from None
