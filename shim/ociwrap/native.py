"""The typed face of the cffi extension."""

import posix

from ociwrap._native import lib


def open_in_root(root: str, path: str, flags: int) -> int:
    """Opens a path of an image. Its links resolve as in the container, never to the host."""
    root_fd = posix.open(root, posix.O_PATH | posix.O_DIRECTORY)
    try:
        fd = lib.ociwrap_open_in_root(root_fd, _encode(path), flags)
    finally:
        posix.close(root_fd)
    return _checked(fd, path)


def resize_tmpfs(path: str, size: int) -> None:
    _checked(lib.ociwrap_resize_tmpfs(_encode(path), size), path)


def _encode(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _checked(result: int, path: str) -> int:
    if result < 0:
        raise OSError(-result, posix.strerror(-result), path)
    return result
