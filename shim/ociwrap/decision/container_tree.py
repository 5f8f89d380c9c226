"""Where a container's paths lead, through the links of its image and of its volumes."""

from __future__ import annotations

from ociwrap.base.lean import clean_path
from ociwrap.decision.exposure import real_source
from ociwrap.oci.access import bind_sources, is_bind, root_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.oci.types import Mount

_MOST_LINKS = 255


class ContainerTree:
    """The container's files, as the runtime mounts one thing after another."""

    def __init__(self, case: Case) -> None:
        self._host = case.host
        # For each mount point, its turn and the host's directory that has the same links, if any.
        self._mounts: dict[str, tuple[int, str | None]] = {
            "": (0, root_path(case.spec, case.host.bundle))
        }
        self._turn = 0
        self._links: dict[str, str | None] = {}

    def mount(self, place: str, mount: Mount) -> None:
        source: str | None
        if is_bind(mount):
            source = real_source(self._host, bind_sources(mount, self._host.bundle)[0])
        elif "tmpcopyup" in (mount.get("options") or ()):  # it starts with what it covers
            directory, below = self.origin(place)
            source = directory and directory + below
        else:
            source = "/sys" if mount.get("type") == "sysfs" else None
        self._turn += 1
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

    def origin(self, path: str) -> tuple[str | None, str]:
        """Return the host's directory that holds a resolved path, and the path below that."""
        points = (path[:at] for at, char in enumerate(path + "/") if char == "/")
        point = max(filter(self._mounts.__contains__, points), key=lambda one: self._mounts[one][0])
        return self._mounts[point][1], path.removeprefix(point) or "/"

    def _read_link(self, path: str) -> str | None:
        directory, below = self.origin(path)
        if directory is None or below == "/":
            return None
        on_host = directory + below
        if on_host not in self._links:
            self._links[on_host] = self._host.read_link(on_host)
        return self._links[on_host]
