"""The calling thread's namespaces and mounts, and its death with its parent. Calls raise OSError.

This needs only the standard library, since host/starter.py runs without any other.
"""

import ctypes
import os

_CLONE_NEWNS, _CLONE_NEWNET = 0x20000, 0x40000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_MNT_DETACH = 2
_PR_SET_PDEATHSIG, _SIGKILL = 1, 9
_LIBC = ctypes.CDLL(None, use_errno=True)


def join(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        _check(_LIBC.setns(fd, 0), path)
    finally:
        os.close(fd)


def unshare_mounts() -> None:
    """From here on, no mount that is made spreads to the node."""
    _check(_LIBC.unshare(_CLONE_NEWNS), "a new mount namespace")
    _mount("none", "/", "none", _MS_REC | _MS_SLAVE)


def unshare_network() -> None:
    _check(_LIBC.unshare(_CLONE_NEWNET), "a new network namespace")


def bind(source: str, target: str) -> None:
    _mount(source, target, "none", _MS_BIND)


def mount_tmpfs(target: str) -> None:
    _mount("tmpfs", target, "tmpfs", 0)


def detach(target: str) -> None:
    """Unmount this, if it is a mount, with all that is below it."""
    _LIBC.umount2(os.fsencode(target), _MNT_DETACH)


def die_with_parent() -> None:
    _check(_LIBC.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL)), "prctl")


def _mount(source: str, target: str, kind: str, flags: int) -> None:
    names = map(os.fsencode, (source, target, kind))
    _check(_LIBC.mount(*names, ctypes.c_ulong(flags), None), target)


def _check(result: int, subject: str) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), subject)
