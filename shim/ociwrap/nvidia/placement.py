"""Shows files of the host in a container, and leaves no empty mount point in its image.

Each file is bound on a tmpfs, and the image gets a link to it. In a committed image such a link
dangles, which unlike an empty program or library does no harm.
"""

from __future__ import annotations

from ociwrap.base.errors import summarise
from ociwrap.base.lean import is_within, through_var_run
from ociwrap.host.loader import STAGES
from ociwrap.nvidia.image_loader import loader_plan
from ociwrap.oci.access import (
    destination,
    ensure,
    insert_mount,
    is_bind,
    is_read_only,
    items,
    new_mount,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.decision.case import Case

READ_ONLY = ("ro", "nosuid", "nodev", "bind", "rprivate")
_TMPFS_OPTIONS = ("nosuid", "nodev", "noexec", "mode=755", "size=4k")
_POLICY_MOUNTS: Final = ("defaults.mounts", "defaults.tmpfs", "force.mounts", "force.tmpfs")


class Placement:
    """Its methods add nothing that the bundle has already, and say whether they added a mount."""

    def __init__(self, case: Case) -> None:
        self._case = case
        mounts = items(case.spec, "mounts")
        self._taken = {through_var_run(destination(mount)): mount for mount in mounts}
        self._volumes = {at: m for at, m in self._taken.items() if case.is_from_input(m)}
        binds = (
            at for at, mount in self._volumes.items() if is_bind(mount) and mount.get("source")
        )
        self._by_name = {path.rpartition("/")[2]: path for path in binds}
        added_later = (one["destination"] for key in _POLICY_MOUNTS for one in case.settings[key])
        # In most images /bin and /lib are links into /usr, so a mount at either covers both.
        self._covers = {path.removeprefix("/usr") for path in (*self._taken, *added_later)}
        free = (path for path in STAGES if not self.is_covered(path.rpartition("/")[0]))
        # Where the tmpfs goes. It is empty if volumes cover every place.
        self.stage_path = next(free, "")
        earlier = self._taken.get(self.stage_path)
        self._has_tmpfs = bool(earlier and earlier.get("type") == "tmpfs")
        self._hidden: list[str] = []

    def already_bound(self, source: str, name: str) -> str | None:
        """Find where the bundle binds this very file under this name."""
        path = self._by_name.get(name)
        is_same = path and self._case.host.is_same_file(self._volumes[path]["source"], source)
        return path if is_same else None

    def is_covered(self, path: str) -> bool:
        """Whether a mount may hide a link that the image has at this path."""
        if "" in self._covers and is_within(path, "/usr"):
            return True
        path = path.removeprefix("/usr")
        while path and path not in self._covers:
            path = path.rpartition("/")[0]
        return bool(path)

    def stage(self, name: str, source: str) -> bool:
        """Bind a file on the tmpfs."""
        stage = self.stage_path
        path, mounts = f"{stage}/{name}", ensure(self._case.spec, "mounts", [])
        if path in self._taken:
            return False
        if not self._has_tmpfs:
            # Before the bundle's binds, since a link that the image has kept may lead one here.
            above = [at + 1 for at, m in enumerate(mounts) if is_within(stage, destination(m))]
            binds = [at for at, mount in enumerate(mounts) if is_bind(mount)]
            position = max([*above, *binds[:1]], default=len(mounts))
            mounts.insert(position, new_mount(stage, "tmpfs", "tmpfs", _TMPFS_OPTIONS))
            self._has_tmpfs = True
        mounts.append(self._taken.setdefault(path, new_mount(path, "bind", source, READ_ONLY)))
        return True

    def show(self, path: str, source: str) -> bool:
        """Make a file appear at a path: by a link, unless a mount would hide that."""
        if self.is_covered(path) or not self.stage_path:
            return self.bind(path, source, READ_ONLY)
        loader_plan(self._case).links[path] = self.stage_path + path
        return self.stage(path[1:], source)

    def bind(self, path: str, source: str, options: tuple[str, ...]) -> bool:
        """Bind a file at its very path, unless a volume shows it there or has no room for it."""
        if path in self._taken:
            return False
        cover = max((top for top in self._volumes if is_within(path, top)), key=len, default=None)
        if cover and is_bind(volume := self._volumes[cover]):
            shown = f"{volume.get('source')}/{path.removeprefix(cover)}"
            if self._case.host.is_same_file(shown, source):
                return False
            if is_read_only(volume):
                self._hidden.append(path)
                return False
        insert_mount(self._case.spec, new_mount(path, "bind", source, options))
        return True

    def report_hidden(self) -> None:
        if self._hidden:
            message = (
                f"a read-only volume leaves no room for {summarise(self._hidden, 3)}; "
                "mount the volume elsewhere, or writable"
            )
            self._case.warn("nvidia.incomplete", "mounts", message)
