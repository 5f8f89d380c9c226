"""Finds the driver's files on the host. Nothing of it is run."""

from __future__ import annotations

from ociwrap.base.lean import clean_path, is_within, join_path
from ociwrap.host.host import unless_absent
from ociwrap.nvidia import contents
from ociwrap.nvidia.kernel import Kernel, NoDriver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from ociwrap.host.host import Host

    # The host's path and the capabilities that call for it, by the path in the container.
    Files = dict[str, tuple[str, tuple[str, ...]]]
    # The file for each SONAME, the stamp of each file that was read, and where each link leads
    # that does not end in its own directory.
    _Listing = tuple[dict[str, str], dict[str, str], dict[str, str | None]]

# The GPU Operator's driver container has the second, GKE the fourth, and its COS alone the last.
ROOTS = (
    "/",
    "/run/nvidia/driver",
    "/usr/local/nvidia",
    "/home/kubernetes/bin/nvidia",
    "/var/lib/nvidia",
)
# Where Bottlerocket, Talos in its three forms, and NixOS keep the libraries.
_UNUSUAL_PLACES = (
    "usr/lib/nvidia/tesla", "usr/local/lib", "usr/local/glibc/usr/lib", "usr/local/glibc/lib",
    "run/opengl-driver/lib",
)  # fmt: skip
_PROGRAM_DIRECTORIES = (
    "usr/bin", "bin", "usr/sbin", "usr/local/bin", "", "usr/lib/nvidia/current",
    "usr/libexec/nvidia/tesla/bin", "run/current-system/sw/bin",
)  # fmt: skip


class Installation:
    def __init__(self, host: Host, kernel: Kernel, chosen_root: str | None) -> None:
        self._host = host
        self._kernel = kernel
        self._libraries: dict[str, str] | None = None
        roots = [chosen_root] if chosen_root else list(filter(self._is_trusted, ROOTS))
        self.root, self._directories = self._find(roots)

    def _is_trusted(self, root: str) -> bool:
        """Outside GKE, /home/kubernetes may be the home of an ordinary user."""
        path = root
        while "/home/" in path:
            status = self._host.stat(path)
            if not status or status.st_uid not in (0, self._host.user_id()) or status.st_mode & 0o2:
                return False
            path = path.rpartition("/")[0]
        return True

    def _find(self, roots: list[str]) -> tuple[str, list[str]]:
        """Find the first root with libraries of the kernel module's version, and their places."""
        version, triplet = self._kernel.version, f"{self._host.uname().machine}-linux-gnu"
        places = [""] + [
            prefix + place
            for prefix in ("usr/", "")
            for place in ("lib64", f"lib/{triplet}", f"lib/{triplet}/nvidia/current", "lib")
        ]
        core = [f"{name}.so.{version}" for name in ("libcuda", "libnvidia-ml")]

        # The caches come last. That of / can list the libraries of another root, whose programs /
        # then has only as scripts that call them, or not at all.
        for tier, root in ((tier, root) for tier in range(3) for root in roots):
            directories = [join_path(root, place) for place in places]
            if tier >= 1:
                directories += [join_path(root, place) for place in _UNUSUAL_PLACES]
            if tier == 2:
                directories += self._directories_in_cache(root)
            paths = (join_path(d, name) for d in directories for name in core)
            if any(self._host.real_path(p, root) if tier else self._host.stat(p) for p in paths):
                # With a merged /usr, half of these are the same directory.
                resolved = (self._host.real_path(d, root) for d in directories)
                return root, list(filter(None, dict.fromkeys(resolved)))
        raise NoDriver(
            f"the loaded driver is {version} and {core[0]} is not under {', '.join(roots)}; "
            "reboot after a driver upgrade, or set nvidia.driver-root"
        )

    def _directories_in_cache(self, root: str) -> list[str]:
        """Ask the root's loader cache where the driver is, as Debian's Tesla packages need."""
        from ociwrap.host.ld_cache import paths_of

        data = self._host.read_bytes(join_path(root, "etc/ld.so.cache")) or b""
        paths = paths_of(data, (b"libcuda.so.1", b"libnvidia-ml.so.1"))
        resolved = (self._host.real_path(join_path(root, path[1:]), root) for path in paths)
        return [path.rpartition("/")[0] for path in resolved if path]

    def _found(self, paths: Iterable[str]) -> list[tuple[str, str]]:
        """Pair each path that exists with where it leads, within the driver's root."""
        return [(path, real) for path in paths if (real := self._host.real_path(path, self.root))]

    def libraries(self) -> dict[str, str]:
        """Return the host's file for each SONAME. It is cached until a directory or a file changes.

        A file that is written in place, as by a copy, does not change its directory.
        """
        if self._libraries is None:
            directories = [f"{d}/{sub}" for d in self._directories for sub in ("", "vdpau")]
            name = "nvidia-libraries", self.root
            key = [self._kernel.version, list(map(self._host.stamp, directories))]
            self._libraries, _, _ = self._host.cached(
                name, key, lambda: self._list(directories), is_current=self._is_current
            )
        return self._libraries

    def _is_current(self, listing: _Listing) -> bool:
        _, stamps, links = listing
        if any(self._host.stamp(path) != stamp for path, stamp in stamps.items()):
            return False
        return all(self._host.real_path(path, self.root) == real for path, real in links.items())

    def _list(self, directories: list[str]) -> _Listing:
        suffix = f".so.{self._kernel.version}"
        found: dict[str, str] = {}
        stamps: dict[str, str] = {}
        links: dict[str, str | None] = {}
        for directory in (directory.rstrip("/") or "/" for directory in directories):
            for name in self._host.list_directory(directory):
                if not name.endswith(suffix) and not name.startswith(contents.UNVERSIONED):
                    continue
                # On NixOS, and within a container of ours, each is a link.
                path = join_path(directory, name)
                real = self._host.real_path(path, self.root)
                if not real or real.rpartition("/")[0] != directory:
                    links[path] = real
                if real and ".so" in real.rpartition("/")[2] and real not in stamps:
                    stamps[real] = self._host.stamp(real)  # first, so no change is missed
                    if soname := self._host.soname(real):
                        found.setdefault(soname, real)
        ordered = sorted(found.items(), key=lambda item: not item[0].startswith("libcuda."))
        return dict(ordered), stamps, links

    def programs(self) -> Files:
        directories = self._existing(_PROGRAM_DIRECTORIES)
        found: Files = {}
        for name, needs in contents.PROGRAMS.items():
            for _, real in self._found(filter(self._has, (f"{d}/{name}" for d in directories)))[:1]:
                found[f"/usr/bin/{name}"] = real, needs
        return found

    def _existing(self, places: tuple[str, ...]) -> list[str]:
        """Resolve those of the root's directories that exist. The last "/" of each is left out."""
        paths = (f"{self.root}/{place}" for place in places if self._may_have(self.root, place))
        return list(dict.fromkeys(real.rstrip("/") for _, real in self._found(paths)))

    def _has(self, path: str) -> bool:
        return bool(self._host.stat(path) or self._host.read_link(path))

    def _may_have(self, directory: str, path: str) -> bool:
        """Look only at the first part. Most are absent, and this is quicker than resolving them."""
        first = f"{directory}/{path.partition('/')[0]}"
        return self._host.once((Installation, first), lambda: self._has(first))

    def interpreter_of(self, program: str) -> str | None:
        from ociwrap.linux.elf import interpreter

        directory, _, name = program.rpartition("/")
        return unless_absent(
            lambda _: self._host.open_tree(directory or "/").with_file(name, interpreter), program
        )

    def data_files(self) -> Files:
        """List the firmware, and the files by which Vulkan, EGL, OpenCL and X find the driver."""
        found: Files = {}
        tops = self._existing(contents.SETTINGS_DIRECTORIES)
        for (target, pattern), needs in contents.SETTINGS.items():
            for top in (top for top in tops if self._may_have(top, pattern)):
                for path, real in self._found(self._host.expand(pattern, top, with_links=True)):
                    found.setdefault(target + path.removeprefix(top), (real, needs))
        for directory in self._directories:
            for _, real in self._found([join_path(directory, "nvoptix.bin")]):
                found.setdefault("/usr/share/nvidia/nvoptix.bin", (real, contents.GRAPHICS))
            for place in contents.X_MODULES:
                paths = self._host.expand(f"{place}/*nvidia*.so*", directory, with_links=True)
                for path, real in self._found(paths):
                    # X loads a module by its plain name, for which the host may have no link.
                    plain = self.inside(path).removesuffix(f".{self._kernel.version}")
                    if plain.endswith(".so"):
                        found.setdefault(plain, (real, contents.GRAPHICS))
        release = self._host.uname().release
        places = [f"lib/firmware/{sub}" for sub in (f"updates/{release}", "updates", release, "")]
        for place in filter(None, (self._kernel.firmware_directory(), *places, "firmware")):
            top = clean_path(f"{self.root}/{place}")
            if paths := self._host.expand(f"nvidia/{self._kernel.version}/gsp*.bin", top):
                prefix = "/lib" if place == "firmware" else ""
                return found | {prefix + self.inside(path): (path, contents.ANY) for path in paths}
        return found

    def sockets(self, dev_root: str) -> Files:
        found: Files = {}
        for target, needs in contents.SOCKETS.items():
            for root in (self.root, dev_root):
                path = clean_path(f"{self._host.real_path(root)}/{target}")
                if self._is_sound(path):
                    found.setdefault(target, (path, needs))
        return found

    def _is_sound(self, path: str) -> bool:
        """Any user of the host can make /tmp/nvidia-mps, and swap it for a link afterwards."""
        status = self._host.stat(path)
        if not status or self._host.real_path(path) != path:
            return False
        return not path.endswith("/tmp/nvidia-mps") or status.st_uid in (0, self._host.user_id())

    def inside(self, path: str) -> str:
        """Turn a path of the host into the one that it has within the driver's root."""
        roots = (clean_path(self.root), self._host.real_path(self.root) or "/")
        top = next((root for root in roots if is_within(path, root)), "")
        return clean_path(path.removeprefix(top))
