"""Where this node keeps its system: the usual places, those that it shows, and their aliases."""

from __future__ import annotations

import _stat

from ociwrap.base.lean import clean_path, is_within, through_var_run
from ociwrap.decision.own_files import OwnFiles, engine_directories
from ociwrap.host.host import Unreadable
from ociwrap.linux.system_places import WORDS, SystemPlace, innermost, reached, usual_places
from ociwrap.oci.access import hooks_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    from ociwrap.decision.case import Case
    from ociwrap.decision.exposure import Place
    from ociwrap.linux.mount_table import HostMount
    from ociwrap.linux.system_places import Kind

    _Fact = TypeVar("_Fact")

_MOST_LINKS = 40
_ENGINES_SOCKETS = (
    *("containerd.sock", "containerd.sock.ttrpc", "crio.sock", "docker.sock", "podman.sock"),
    *("cri-dockerd.sock", "buildkitd.sock", "nri.sock"),
)
# A mount point with one of these is a container's volume or root. Its origin is no system for that.
_VOLUMES = (
    *("/volumes/", "/volume-subpaths/", "/plugins/"),
    *("/io.containerd.", "/overlay/", "/overlay2/", "/run/nvidia/driver/"),
)
# In these, whatever only some users may read counts as a secret.
_CONFIGURATION = ("/etc", "/usr/local/etc")


class NodePlaces:
    """Its methods raise Unreadable. Under `spec --check`, what cannot be found is left out."""

    def __init__(self, case: Case) -> None:
        self._case, self._host = case, case.host
        self._ways: dict[str, tuple[str, list[str]]] = {"": ("", [])}
        self._views: dict[str, list[HostMount]] = {}
        self._places = usual_places()
        finders = self._of_ociwrap, self._of_engine, self._of_kubelet, self._of_users, self._of_cdi
        for find in finders:
            self._if_readable(lambda: self._places.extend(find()))  # noqa: B023
        self._places = list(self._with_links_followed(self._places))

    def _if_readable(self, learn: Callable[[], _Fact]) -> _Fact | None:
        try:
            return learn()
        except Unreadable:
            if not self._case.asked.is_advisory:
                raise
            return None

    def _of_ociwrap(self) -> Iterator[SystemPlace]:
        for trust, path in self._case.asked.selection.trusted:
            if trust == "log":
                yield from _named("pods", path, f"{path}.1")
            elif trust == "source":
                # Pods may share it, but none may put another in its place. No entry is named ".".
                yield SystemPlace("trusted", clean_path(f"{path}/.."), "/.")
            else:
                yield from _named("trusted", path)
        for where, hook in hooks_of(self._case.spec):
            if "startContainer" not in where:
                yield from _named("trusted", hook.get("path") or "")
        yield from _named("trusted", *self._host.own_programs())
        yield from _named("sockets", *self._host.own_state())

    def _of_engine(self) -> Iterator[SystemPlace]:
        for directory in engine_directories(self._case):
            yield from _named("pods", directory)
            data, is_ranchers, _ = directory.rpartition("/agent/containerd")
            if is_ranchers:  # k3s's or RKE2's --data-dir
                yield from _named("secrets", f"{data}/agent", f"{data}/data", f"{data}/server")
                yield from _named("claims", f"{data}/storage")

    def _of_kubelet(self) -> Iterator[SystemPlace]:
        pods = self._host.mount_table().before("/volumes/kubernetes.io~")
        directories = {path.rpartition("/pods/")[0] for path in pods}
        yield from _named("pods", *sorted(directories | self._case.shared(OwnFiles).kubelets))
        # Wherever it keeps the logs, it links each here, as LOGS/POD/CONTAINER/N.log.
        for name in self._host.list_directory("/var/log/containers"):
            if log := self._host.read_link(f"/var/log/containers/{name}"):
                yield from _named("pods", log.rsplit("/", 3)[0])
                break

    def _of_users(self) -> Iterator[SystemPlace]:
        for point in ("/", "/etc"):  # Container-Optimized OS keeps the changes to /etc elsewhere
            if mount := self._host.mount_table().holder(point):
                yield from _named("secrets", mount.upper)
        for line in (self._host.read_text("/etc/passwd") or "").splitlines():
            *_, home, shell = f":{line}".split(":")
            if shell.endswith("sh") and home.startswith("/home/"):
                yield SystemPlace("secrets", clean_path(home), "/.*")

    def _of_cdi(self) -> Iterator[SystemPlace]:
        from ociwrap.host.cdi_registry import cdi_registry

        for file in cdi_registry(self._host, self._case.settings).files:
            file.load()
            yield from _named("trusted", *file.hook_programs())

    def _with_links_followed(self, places: list[SystemPlace]) -> Iterator[SystemPlace]:
        for place in places:
            yield place
            # A user's home may be on a server that does not answer, and every pod would wait.
            is_home = place.below == "/.*"
            top, _, home = place.directory.rpartition("/") if is_home else (place.directory, "", "")
            real, links = self._follow(top.rstrip("/"))
            if real and real != top:
                yield SystemPlace(place.kind, f"{real}/{home}".rstrip("/"), place.below)
            # Whoever can replace a link on the way decides where it leads.
            yield from (SystemPlace("programs", link) for link in links)

    def _follow(self, path: str, links_left: int = _MOST_LINKS) -> tuple[str, list[str]]:
        """Return where a path leads, even if it does not exist, and the links on the way."""
        if path not in self._ways:
            above, _, name = path.rpartition("/")
            parent, links = self._follow(above, links_left)
            real = clean_path(f"{parent}/{name}").rstrip("/")
            may_be_link = (
                links_left and name not in ("", ".", "..") and not is_within(real, "/proc")
            )
            if may_be_link and (target := self._if_readable(lambda: self._host.read_link(real))):
                whole = target if target.startswith("/") else f"{parent}/{target}"
                beyond, further = self._follow(whole, links_left - 1)
                real, links = beyond, [*links, real, *further]
            self._ways[path] = real, links
        return self._ways[path]

    def fault(self, place: Place, is_writable: bool) -> str | None:
        """Say what a container could do through a place, if that is more than it may."""
        for name in self._names(place):
            places = [one for one in self._places if self._is_there(one, name)]
            found = reached(places, name, is_writable, self._case.subject.namespace)
            if found and (found.is_unreadable or not self._is_socket(place)):
                verb = "exposes" if found.is_unreadable else "lets it change"
                return f"{verb} {WORDS[found.kind]}" + ("" if str(found) == name else f" ({found})")
        name = place.names[0]
        if name.rpartition("/")[2] in _ENGINES_SOCKETS and self._is_socket(place):
            return f"exposes {WORDS['sockets']}"
        if any(is_within(name, top) for top in _CONFIGURATION):
            private = self._if_readable(lambda: self._private_file(name))
            return private and f"exposes {WORDS['secrets']} ({private})"
        return None

    def _is_there(self, place: SystemPlace, name: str) -> bool:
        """Few nodes have a provisioner, so its directory alone makes no /opt unreadable."""
        if place.kind != "claims" or place.has(name) or not is_within(place.directory, name):
            return True
        return bool(self._if_readable(lambda: self._host.stat(place.directory)))

    def _is_socket(self, place: Place) -> bool:
        status = self._if_readable(lambda: self._host.stat(place.real))
        return bool(status and _stat.S_ISSOCK(status.st_mode))

    def _names(self, place: Place) -> list[str]:
        """List the paths by which the node's own programs reach a place, or a part of it."""
        mount = place.host_mount
        if not (mount and place.real.startswith("/")):  # a link of /proc's has led to a namespace
            return [name if name.startswith("/") else "/proc" for name in place.names]
        inside = mount.path_of(place.real)
        if place.kind == "proc":
            return [clean_path(f"/proc/{inside}")]
        # A subPath has a name for each mount of its volume, of which other pods may have some.
        names = [name for name in place.names if not _is_of_a_volume(name)] or place.names
        for view in self._views_of(mount.filesystem):
            if is_within(inside, view.root):
                names = [*names, clean_path(f"{view.point}/{inside.removeprefix(view.root)}")]
            elif is_within(view.root, inside):
                names = [*names, view.point]
        return list(dict.fromkeys(names))

    def _views_of(self, filesystem: str) -> list[HostMount]:
        if filesystem not in self._views:
            table = self._host.mount_table()
            top = table.holder("/")
            views = [one for one in table.views_of(filesystem) if not _is_of_a_volume(one.point)]
            # With a second view of the node's whole root, all its files would lie within that.
            if top and top.filesystem == filesystem:
                views = [top, *(view for view in views if view.root != top.root)]
            self._views[filesystem] = views
        return self._views[filesystem]

    def _private_file(self, path: str, is_reachable: bool = True) -> str | None:
        """Find a file at or below a path that an ordinary user of the node cannot read."""
        around, status = innermost(self._places, path), self._host.stat(path)
        if not status or (around and around.kind == "public"):
            return None
        if not _stat.S_ISDIR(status.st_mode):
            parent = self._host.stat(path.rpartition("/")[0])
            is_open = is_reachable and parent and parent.st_mode & _stat.S_IXOTH
            return None if is_open and status.st_mode & _stat.S_IROTH else path
        is_reachable = is_reachable and bool(status.st_mode & _stat.S_IXOTH)
        for child in (f"{path}/{name}" for name in self._host.list_directory(path)):
            # In a container, a link leads to the container's own files.
            if not self._host.read_link(child) and (
                found := self._private_file(child, is_reachable)
            ):
                return found
        return None


def _is_of_a_volume(path: str) -> bool:
    return any(part in path for part in _VOLUMES)


def _named(kind: Kind, *paths: str) -> Iterator[SystemPlace]:
    """The root is left out, which a driver's root may be."""
    for path in paths:
        if path.startswith("/") and (clean := through_var_run(clean_path(path))) != "/":
            yield SystemPlace(kind, clean)
