"""Failures that the user can act on, and making their text safe to show."""

import errno
import posix
import sys

_LONGEST_QUOTE = 200
_REMEDIES = {
    errno.ENOSPC: "free some space there",
    errno.EDQUOT: "free some space there",
    errno.EROFS: "make it writable",
}


class Failure(Exception):
    """An error whose one-line message gives the place, the cause and the remedy."""


class ExecFailure(Failure):
    """An `exec` that the runtime could not have run either. It exits as runc would."""


def cause_of(error: OSError) -> str:
    """Give an error's words, with the remedy if there is a usual one."""
    is_denied = error.errno in (errno.EACCES, errno.EPERM) and posix.geteuid() != 0
    remedy = "run this as root" if is_denied else _REMEDIES.get(error.errno or 0)
    return f"{error.strerror or error}; {remedy}" if remedy else str(error.strerror or error)


def place_and_cause(error: OSError) -> str:
    has_path = error.filename and not isinstance(error.filename, int)
    return f"{error.filename}: {cause_of(error)}" if has_path else cause_of(error)


def out_of_memory(work: str) -> Failure:
    return Failure(f"ran out of memory while {work}; raise the memory limit of ociwrap's caller")


def printable(text: str) -> str:
    """Escape characters that could move a cursor, forge a log line or fail to encode."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shorten(text: str, longest: int = _LONGEST_QUOTE) -> str:
    return text if len(text) <= longest else text[:longest] + "..."


def summarise(items: list[str], shown: int, separator: str = ", ") -> str:
    hidden = len(items) - shown
    return separator.join(items[:shown] + ([f"and {hidden} more"] if hidden > 0 else []))


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def complain(message: str) -> None:
    print(f"ociwrap: {printable(message)}", file=sys.stderr)
