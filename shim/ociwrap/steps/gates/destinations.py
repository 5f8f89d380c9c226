"""Links in an image or a volume that would make a mount's guard miss it.

A runtime follows a destination again to lay a mask, and runc 1.1 and crun 1.8 also to make a bind
read-only. If a mount has covered a link on the way by then, the guard lands somewhere else.
"""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.base.lean import clean_path
from ociwrap.oci.access import bind_sources, destination, is_bind, items, root_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.oci.types import Mount

_MOST_LINKS = 255


def judge_destinations(case: Case) -> None:
    """Refuse each guarded mount whose destination leads elsewhere once things are mounted."""
    guarded = set(map(id, case.plan.guarded_mounts))
    with case.reading("mounts"):
        tree, landed = _Tree(case), []
        for mount in items(case.spec, "mounts"):
            place = tree.resolve(destination(mount))
            # The runtimes differ on whether ".." comes before or after a link is followed.
            is_clear = ".." not in (given := mount["destination"]) or tree.resolve(given) == place
            tree.mount(place, mount)
            if not is_clear or (id(mount) in guarded and tree.resolve(destination(mount)) != place):
                _refuse(case, mount)
            elif id(mount) in guarded:
                landed.append((mount, place))
        for mount, place in landed:
            if tree.resolve(destination(mount)) != place:
                _refuse(case, mount)


def _refuse(case: Case, mount: Mount) -> None:
    message = (
        f"a link on the way to {shorten(mount['destination'])} could make a mask or ro miss its "
        "mount; choose a destination with no link on the way"
    )
    case.refuse("gates.destination", case.mount_path(mount), message)


class _Tree:
    """The container's files, as the runtime mounts one thing after another."""

    def __init__(self, case: Case) -> None:
        self._host = case.host
        # For each mount point, its turn and the host's directory. A new filesystem has none.
        self._mounts: dict[str, tuple[int, str | None]] = {
            "": (0, root_path(case.spec, case.host.bundle))
        }
        self._turn = 0

    def mount(self, place: str, mount: Mount) -> None:
        self._turn += 1
        source = bind_sources(mount, self._host.bundle)[0] if is_bind(mount) else None
        self._mounts[place] = self._turn, source

    def resolve(self, path: str) -> str:
        """Follow links within the root, which is "". What is absent counts as a directory."""
        resolved, pending, links_left = "", path.split("/"), _MOST_LINKS
        while pending:
            part = pending.pop(0)
            step = clean_path(f"{resolved}/{part}").rstrip("/")
            target = self._read_link(step) if links_left and part not in ("", ".", "..") else None
            if target is None:
                resolved = step
            else:
                links_left -= 1
                pending[:0] = target.split("/")
                resolved = "" if target.startswith("/") else resolved
        return resolved

    def _read_link(self, path: str) -> str | None:
        points = (path[:at] for at, char in enumerate(path + "/") if char == "/")
        point = max(filter(self._mounts.__contains__, points), key=lambda one: self._mounts[one][0])
        directory = self._mounts[point][1]
        if directory is None or point == path:
            return None
        on_host = directory + path.removeprefix(point)
        return self._host.once((_Tree, on_host), lambda: self._host.read_link(on_host))
