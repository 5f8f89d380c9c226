"""The size of the engine's own /dev/shm. A volume, or the host's, is left alone."""

from __future__ import annotations

from ociwrap.host import Unreadable
from ociwrap.spec.access import is_bind, mounts_at
from ociwrap.steps.ownership import is_engines_own
from ociwrap.units import kernel_size, spell_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


# An engine always gives a size. These are containerd's, Docker's and podman's when nobody asks.
_UNASKED = (None, 64 << 20, 65_536_000)


def resize_shm(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    forced, mounts = settings["force.shm-size"], mounts_at(spec, "/dev/shm")
    size = forced or settings["defaults.shm-size"]
    if not mounts or not size:
        return
    mount = mounts[-1]
    rule, path = "force.shm-size" if forced else "defaults.shm-size", decision.mount_path(mount)
    message = f"set the size of /dev/shm to {spell_size(size)}"

    def is_wanted(current: int | None) -> bool:
        return current != size and bool(forced or current in _UNASKED)

    if not is_bind(mount):
        options = mount.get("options") or []
        sizes = [option.removeprefix("size=") for option in options if option.startswith("size=")]
        if mount.get("type") == "tmpfs" and is_wanted(
            kernel_size(sizes[-1]) or 0 if sizes else None
        ):
            mount["options"] = [o for o in options if not o.startswith("size=")] + [f"size={size}"]
            decision.edit(rule, path, message)
        return
    # A pod's containers share one tmpfs, which a tmpfs of this container's own would split.
    try:
        stated = mount.get("source") or ""
        source = host.real_path(stated) or stated
        is_own = source.endswith("/shm") and is_engines_own(source, host, decision)
        if is_own and is_wanted(host.filesystem_size(source)):
            # Without its source the runtime fails the mount, and says so itself.
            resize = (lambda: _resize(source, size)) if host.stat(source) else None
            decision.effect(rule, path, message, resize)
    except Unreadable as error:
        decision.cannot_judge(path, error)


def _resize(path: str, size: int) -> None:
    from ociwrap.native import resize_tmpfs

    resize_tmpfs(path, size)
