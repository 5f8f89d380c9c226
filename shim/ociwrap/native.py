"""The typed face of the cffi extension."""

import posix

from ociwrap._native import lib


def open_in_root(root: str, path: str, flags: int) -> int:
    """Opens a path of an image. Its links resolve as in the container, never to the host."""
    root_fd = posix.open(root, posix.O_PATH | posix.O_DIRECTORY)
    try:
        fd = lib.ociwrap_open_in_root(root_fd, path.encode(errors="surrogateescape"), flags)
    finally:
        posix.close(root_fd)
    if fd < 0:
        raise OSError(-fd, posix.strerror(-fd), path)
    return fd
