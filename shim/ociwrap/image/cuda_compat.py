"""CUDA forward compatibility: an image's own, newer driver libraries, where the host allows them.

They are only ranked first in the image's loader cache. Nothing is mounted from the image.
"""

from __future__ import annotations

import posix

from ociwrap import elf
from ociwrap.lean import load_json
from ociwrap.units import version_numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.image.root import ImageRoot

_NOTE, _OWNER = b".note.cuda.fwd_compatibility", b"NVIDIA Corporation"
_MOST_FILES = 256


def compat_libraries(image: ImageRoot, directory: str, host_version: str) -> dict[str, str]:
    """The path for each name, or nothing when they are not to be used."""
    names = [name for name in image.names(directory) if name.startswith("lib") and ".so" in name]
    found: dict[str, str] = {}
    verdicts = []
    for name in names[:_MOST_FILES]:
        fd = image.open_file(f"{directory}/{name}", posix.O_NOFOLLOW)
        if fd is None:
            continue
        try:
            soname = elf.soname(fd, name)
            if name.startswith("libcuda.so.") and name.count(".") >= 3:
                verdicts.append(
                    soname and _suits(fd, name.removeprefix("libcuda.so."), host_version)
                )
        finally:
            posix.close(fd)
        if soname:
            found[soname] = f"{directory}/{soname if soname in names else name}"
    # Or a process that loads both names would have two drivers.
    for soname, path in list(found.items()):
        plain = soname.partition(".so")[0] + ".so"
        found[plain] = f"{directory}/{plain}" if plain in names else path
    return found if verdicts == [True] else {}


def _suits(fd: int, version: str, host_version: str) -> bool:
    own, host = version_numbers(version), version_numbers(host_version)
    if not own or not host:
        return False
    owner, text = elf.note(fd, _NOTE) or (b"", b"")
    try:
        if owner == _OWNER:
            return host[0] in load_json(text.decode().lower())["driver"] and own > host
    except (ValueError, KeyError, TypeError, RecursionError):
        pass  # judged as if it had no note
    return own[0] > host[0]
