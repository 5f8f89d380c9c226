"""Finds the NVIDIA driver from /proc and the library directories. Nothing of it is run."""

from __future__ import annotations

import posix

from ociwrap.devices import Devices
from ociwrap.lean import join_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings

_ROOTS = ("/", "/run/nvidia/driver", "/usr/local/nvidia")
_PROGRAM_DIRECTORIES = ("usr/bin", "bin", "usr/sbin", "usr/local/bin", "")
_PROGRAMS = (
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
)
# Names that programs load, or link against, and that are no library's SONAME.
_ALIASES = {
    "libcuda": "libcuda.so",
    "libnvidia-opticalflow": "libnvidia-opticalflow.so",
    "libGLX_nvidia": "libGLX_indirect.so.0",
}
_NVIDIA_MAJOR = 195


class NoDriver(Exception):
    """Completes the sentence "a GPU is requested, but ..."."""


class Gpu:
    def __init__(self, index: int, address: str, fields: dict[str, str]) -> None:
        self.index = index
        self.address = address
        self.minor = int(fields["Device Minor"])
        uuid = fields.get("GPU UUID", "?")
        self.uuid = None if "?" in uuid else uuid  # unknown until the GPU is first initialised
        self.names = [str(index), *([uuid.lower()] if self.uuid else [])]


class Driver:
    CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset")

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host
        self._proc = join_path(settings["nvidia.proc-root"], "proc")
        self.version = self._read_version()
        self.gpus = self._read_gpus()
        self._majors = self._read_majors()
        chosen_root = settings["nvidia.driver-root"]
        self._root, self._library_directories = self._find([chosen_root] if chosen_root else _ROOTS)
        has_own_dev = host.stat(join_path(self._root, "dev/nvidiactl"))
        self._dev_root = settings["nvidia.dev-root"] or (self._root if has_own_dev else "/")

    def _read_version(self) -> str:
        path = f"{self._proc}/driver/nvidia/version"
        text = self._host.read_text(path)
        if text is None:
            raise NoDriver(f"no NVIDIA driver is loaded ({path} is missing); load it on the host")
        for word in text.partition("\n")[0].split():
            if "." in word and all(part.isdecimal() for part in word.split(".")):
                return word
        raise NoDriver(f"{path} does not give the driver's version; check the driver")

    def _read_gpus(self) -> list[Gpu]:
        """In the order of their PCI addresses, as nvidia-smi numbers them. That is not by minor."""
        directory = f"{self._proc}/driver/nvidia/gpus"
        gpus: list[Gpu] = []
        for address in sorted(self._host.list_directory(directory), key=lambda a: (len(a), a)):
            path = f"{directory}/{address}/information"
            lines = (self._host.read_text(path) or "").splitlines()
            fields = {
                key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)
            }
            if "Yes" in (fields.get("GPU Excluded"), fields.get("Blacklisted")):
                continue
            if not fields.get("Device Minor", "").isdecimal():
                # Skipping it would give its index to the next GPU.
                raise NoDriver(
                    f"{path} does not give the GPU's minor; check the GPU with nvidia-smi"
                )
            gpus.append(Gpu(len(gpus), address, fields))
        return gpus

    def _read_majors(self) -> dict[str, int]:
        text = self._host.read_text(f"{self._proc}/devices") or ""
        rows = [line.split() for line in text.partition("Block devices:")[0].splitlines()]
        return {row[1]: int(row[0]) for row in rows if len(row) == 2 and row[0].isdecimal()}

    def _find(self, roots: tuple[str, ...] | list[str]) -> tuple[str, list[str]]:
        """The first root with libraries of the kernel module's version, and their directories."""
        triplet = f"{posix.uname().machine}-linux-gnu"
        places = [""] + [
            prefix + place
            for prefix in ("usr/", "")
            for place in ("lib64", f"lib/{triplet}", f"lib/{triplet}/nvidia/current", "lib")
        ]
        core = [f"{name}.so.{self.version}" for name in ("libcuda", "libnvidia-ml")]
        for root in roots:
            directories = [join_path(root, place) for place in places]
            if any(self._host.stat(join_path(d, name)) for d in directories for name in core):
                return root, directories
        raise NoDriver(
            f"the loaded driver is {self.version} and {core[0]} is not under {', '.join(roots)}; "
            "reboot after a driver upgrade, or set nvidia.driver-root"
        )

    def node(self, name: str) -> tuple[Devices, str] | None:
        """A node's device and host path. The kernel's word on a major beats a stale node's."""
        path = join_path(self._dev_root, f"dev/{name}")
        on_disk = self._host.device(path)
        if name == "nvidia-modeset":
            return (on_disk, path) if on_disk else None
        if name.startswith("nvidia-uvm"):
            major, minor = self._majors.get("nvidia-uvm"), int(name.endswith("tools"))
        else:
            major = self._majors.get("nvidia") or self._majors.get("nvidia-frontend")
            major = major or (on_disk.major if on_disk else _NVIDIA_MAJOR)
            minor = 255 if name == "nvidiactl" else int(name.removeprefix("nvidia"))
        device = Devices("c", major, minor) if major else on_disk
        return (device, path) if device else None

    def libraries(self) -> dict[str, str]:
        """The host's file for each name that a loader may ask for."""
        suffix = f".so.{self.version}"
        found: dict[str, str] = {}
        # With a merged /usr, half of these are the same directory.
        directories = dict.fromkeys(map(self._host.real_path, self._library_directories))
        for directory in filter(None, directories):
            for name in self._host.list_directory(directory):
                path = join_path(directory, name)
                if name.endswith(suffix) and (soname := self._host.soname(path)):
                    found.setdefault(soname, path)
                    if alias := _ALIASES.get(name.removesuffix(suffix)):
                        found.setdefault(alias, path)
        return dict(sorted(found.items(), key=lambda item: not item[0].startswith("libcuda.")))

    def programs(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for name in _PROGRAMS:
            for directory in _PROGRAM_DIRECTORIES:
                if self._host.stat(path := join_path(join_path(self._root, directory), name)):
                    found.setdefault(name, path)
        return found
