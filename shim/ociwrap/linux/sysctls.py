"""Which namespace a sysctl belongs to."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal


_IPC_NAMES = ("msgmax", "msgmnb", "msgmni", "sem", "shmall", "shmmax", "shmmni", "shm_rmid_forced")


def dotted(name: str) -> str:
    """Spell a name with dots. As in runc, if a slash comes first, swap slashes and dots."""
    is_slashed = "/" in name.partition(".")[0]
    return name.translate({ord("/"): ".", ord("."): "/"}) if is_slashed else name


def namespace_of(name: str) -> Literal["network", "ipc", "uts", "user"] | None:
    """Name the namespace of a dotted sysctl, or None if it would change the whole host."""
    if name.startswith("net."):
        return "network"
    if name.startswith("user."):
        return "user"
    if name.startswith("fs.mqueue.") or name in (f"kernel.{last}" for last in _IPC_NAMES):
        return "ipc"
    return "uts" if name == "kernel.domainname" else None
