"""Reads an image's /etc/ld.so.conf, which lists the directories that ldconfig searches."""

from __future__ import annotations

import posix

from ociwrap.base import globs
from ociwrap.base.lean import clean_path, join_path
from ociwrap.host.loader import CONF_DIRECTORY, MAIN_CONF, OWN_CONF

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The image chooses these files, and they may include one another.
_MOST_LINES, _MOST_MATCHES = 512, 256
_LARGEST_FILE = 1 << 16


def read_conf(fd: int) -> bytes:
    return posix.read(fd, _LARGEST_FILE)


def listed_directories(
    read: Callable[[str], bytes | None], names: Callable[[str], list[str]]
) -> list[str]:
    """List the directories in order, given ways to read a file and to list a directory."""
    text = read(MAIN_CONF)
    if text is None:  # the image is about to get such a file
        text = f"include {CONF_DIRECTORY}/*.conf".encode()
    pending = _lines(MAIN_CONF, text)
    # Ours is from an earlier container, and is about to be replaced.
    seen = {MAIN_CONF, OWN_CONF}
    directories: list[str] = []
    for _ in range(_MOST_LINES):
        if not pending:
            break
        parent, line = pending.pop(0)
        keyword, *patterns = line.split()
        if keyword == "include":
            included: list[tuple[str, str]] = []
            for pattern in patterns[:_MOST_MATCHES]:
                for path in _expand(clean_path(join_path(parent, pattern)), names):
                    if path not in seen and len(seen) < _MOST_MATCHES:
                        seen.add(path)
                        included += _lines(path, read(path) or b"")
            pending[:0] = included
        elif line.startswith("/"):
            directories.append(clean_path(line.partition("=")[0]))  # an old form is DIR=TYPE
    return directories


def _lines(path: str, text: bytes) -> list[tuple[str, str]]:
    """Pair each line that says something with the directory of its file."""
    parent = path.rpartition("/")[0] or "/"
    lines = text.decode(errors="replace").replace("\t", " ").split("\n")
    bare = (line.partition("#")[0].strip() for line in lines)
    return [(parent, line) for line in bare if line and line.isprintable()][:_MOST_LINES]


def _expand(pattern: str, names: Callable[[str], list[str]]) -> list[str]:
    paths = [""]
    for part in pattern.split("/")[1:]:
        matches = []
        for path in paths:
            if globs.is_pattern(part):
                visible = (name for name in names(path or "/") if not name.startswith("."))
                matches += [f"{path}/{name}" for name in visible if globs.matches(part, name)]
            else:
                matches.append(f"{path}/{part}")
        paths = matches[:_MOST_MATCHES]
    return paths
