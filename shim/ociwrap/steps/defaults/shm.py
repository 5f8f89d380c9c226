"""The size of the engine's own /dev/shm. A volume, or the host's, is left alone."""

from __future__ import annotations

from ociwrap.base.units import kernel_size, spell_size
from ociwrap.decision.own_files import OwnFiles
from ociwrap.oci.access import is_bind, mounts_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.decision.types import RuleId


# An engine always gives a size. These are containerd's, Docker's and podman's when nobody asks.
_UNASKED = (None, 64 << 20, 65_536_000)


def resize_shm(case: Case) -> None:
    """Resize /dev/shm. A default replaces only the engine's stock size."""
    forced, mounts = case.settings["force.shm-size"], mounts_at(case.spec, "/dev/shm")
    size = forced or case.settings["defaults.shm-size"]
    if not mounts or not size:
        return
    mount, host = mounts[-1], case.host
    rule_id: RuleId = "force.shm-size" if forced else "defaults.shm-size"
    path = case.mount_path(mount)
    message = f"set the size of /dev/shm to {spell_size(size)}"

    def is_wanted(current: int | None) -> bool:
        return current != size and bool(forced or current in _UNASKED)

    if not is_bind(mount):
        options = mount.get("options") or []
        sizes = [option.removeprefix("size=") for option in options if option.startswith("size=")]
        current = kernel_size(sizes[-1]) or 0 if sizes else None
        if mount.get("type") == "tmpfs" and is_wanted(current):
            mount["options"] = [o for o in options if not o.startswith("size=")] + [f"size={size}"]
            case.edit(rule_id, path, message)
        return
    # A pod's containers share one tmpfs, which a tmpfs of this container's own would split.
    with case.reading(path):
        stated = mount.get("source") or ""
        source = host.real_path(stated) or stated
        is_own = source.endswith("/shm") and case.shared(OwnFiles).is_engines(stated, source)
        if is_own and is_wanted(host.filesystem_size(source)):
            # Without its source the runtime fails the mount, and says so itself.
            resize = "resize /dev/shm", lambda: host.resize_tmpfs(source, size)
            case.effect(rule_id, path, message, resize if host.stat(source) else None)
