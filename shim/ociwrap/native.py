"""The typed face of the cffi extension."""

import _stat
import posix

from ociwrap._native import lib
from ociwrap.devices import Devices


def open_in_root(root_fd: int, path: str, flags: int) -> int:
    """Opens a path of an image. Its links resolve as in the container, never to the host."""
    return _checked(lib.ociwrap_open_in_root(root_fd, _encode(path), flags), path)


def make_node(directory_fd: int, name: str, device: Devices, mode: int, uid: int, gid: int) -> None:
    mode |= _stat.S_IFCHR if device.kind == "c" else _stat.S_IFBLK
    numbers = device.major, device.minor
    _checked(lib.ociwrap_make_node(directory_fd, _encode(name), mode, *numbers, uid, gid), name)


def resize_tmpfs(path: str, size: int) -> None:
    _checked(lib.ociwrap_resize_tmpfs(_encode(path), size), path)


def _encode(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _checked(result: int, path: str) -> int:
    if result < 0:
        raise OSError(-result, posix.strerror(-result), path)
    return result
