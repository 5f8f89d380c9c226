"""What NVIDIA's kernel module says under /proc. It is read anew at each call."""

from ociwrap.base.lean import join_path
from ociwrap.base.units import kernel_number, version_numbers
from ociwrap.host.host import Host


class NoDriver(Exception):
    """Completes the sentence "a GPU is requested, but ..."."""


class NeedsCdiFile(NoDriver):
    def __init__(self, platform: str) -> None:
        self.platform = platform
        self.command = "nvidia-ctk cdi generate --mode=" + ("wsl" if platform == "WSL2" else "csv")
        super().__init__(
            f"this is a {platform} host, where only NVIDIA's CDI file gives the GPU; "
            f"write it with '{self.command} --output=/etc/cdi/nvidia.yaml'"
        )


class Gpu:
    def __init__(self, address: str, fields: dict[str, str]) -> None:
        self.address = address
        self.model = fields.get("Model", "")
        self.minor = int(fields["Device Minor"])
        uuid = fields.get("GPU UUID", "?")
        self.uuid = None if "?" in uuid else uuid  # unknown until the GPU is first initialised
        self.migs: list[Mig] = []
        # Only NVML knows these.
        self.index: int | None = None
        self.brand: str | None = None
        self.architecture: str | None = None

    def __str__(self) -> str:
        name = self.uuid or self.address
        return f"GPU {name}" if self.index is None else f"GPU {self.index} ({name})"


class Mig:
    """A compute instance within a GPU instance."""

    def __init__(self, gpu: Gpu, gpu_instance: int, compute_instance: int) -> None:
        self.gpu = gpu
        self.instances = [gpu_instance, compute_instance]
        self.key = f"{gpu.address}/{gpu_instance}/{compute_instance}"
        outer = f"gpu{gpu.minor}/gi{gpu_instance}"
        self.capabilities = (f"{outer}/access", f"{outer}/ci{compute_instance}/access")
        self.index: int | None = None
        self.uuid: str | None = None

    @property
    def long_name(self) -> str:
        return f"MIG-{self.gpu.uuid or self.gpu.address}/{self.instances[0]}/{self.instances[1]}"

    def __str__(self) -> str:
        if self.index is None:
            return self.long_name
        return f"MIG device {self.gpu.index}:{self.index} ({self.uuid})"


class Kernel:
    def __init__(self, host: Host, proc_root: str) -> None:
        self._host = host
        self._proc, self._sys = join_path(proc_root, "proc"), join_path(proc_root, "sys")
        self._driver = f"{self._proc}/driver/nvidia"
        # One for each GPU that is left out. The others can still be named.
        self.faults: list[str] = []
        self._mig_stamps: list[object] = []
        self.version = self._read_version()
        self.gpus = self._read_gpus()
        self.majors = self._read_majors()

    def _read_version(self) -> str:
        path = f"{self._driver}/version"
        text = self._host.read_text(path)
        if text is None:
            raise NoDriver(f"no NVIDIA driver is loaded ({path} is missing); load it on the host")
        for word in text.partition("\n")[0].split():
            if "." in word and version_numbers(word):
                return word
        raise NoDriver(f"{path} does not give the driver's version; check the driver")

    def _fields(self, path: str) -> dict[str, str]:
        lines = (line.partition(":") for line in (self._host.read_text(path) or "").splitlines())
        return {key.strip(): value.strip() for key, _, value in lines}

    def _read_gpus(self) -> list[Gpu]:
        """List the GPUs in the order of their PCI addresses."""
        directory = f"{self._driver}/gpus"
        gpus: list[Gpu] = []
        for address in sorted(self._host.list_directory(directory), key=lambda a: (len(a), a)):
            path = f"{directory}/{address}/information"
            fields = self._fields(path)
            if "Yes" in (fields.get("GPU Excluded"), fields.get("Blacklisted")):
                continue
            if not version_numbers(fields.get("Device Minor", "").replace(".", "?")):
                self.faults.append(f"{path} does not give the GPU's minor; check nvidia-smi")
                continue
            gpus.append(Gpu(address, fields))
            self._read_migs(gpus[-1])
        return gpus

    def _read_migs(self, gpu: Gpu) -> None:
        def numbered(directory: str, prefix: str) -> list[int]:
            names = (name.removeprefix(prefix) for name in self._host.list_directory(directory))
            return sorted(int(name) for name in names if kernel_number(name) is not None)

        top = f"{self._driver}/capabilities/gpu{gpu.minor}/mig"
        for outer in numbered(top, "gi"):
            for inner in numbered(f"{top}/gi{outer}", "ci"):
                gpu.migs.append(Mig(gpu, outer, inner))
                # An instance that is made again with the same numbers is a new file.
                status = self._host.stat(f"{top}/gi{outer}/ci{inner}/access")
                stamp = status and (status.st_ino, status.st_ctime_ns)
                self._mig_stamps += [gpu.migs[-1].key, stamp]

    def _read_majors(self) -> dict[str, int]:
        text = self._host.read_text(f"{self._proc}/devices") or ""
        rows = [line.split() for line in text.partition("Block devices:")[0].splitlines()]
        return {row[1]: int(row[0]) for row in rows if len(row) == 2 and kernel_number(row[0])}

    def fingerprint(self) -> list[object]:
        """Return a value that changes with a reboot, an upgrade, or a GPU or MIG device."""
        boot = self._host.read_text(f"{self._proc}/sys/kernel/random/boot_id")
        gpus = [(gpu.address, gpu.minor) for gpu in self.gpus]
        return [boot, self.version, gpus, self._mig_stamps]

    def capability_minor(self, name: str) -> int | None:
        """The file has thousands of lines, so it is searched and not parsed."""
        path = f"{self._driver}-caps/mig-minors"
        text = self._host.once((Kernel, path), lambda: "\n" + (self._host.read_text(path) or ""))
        number = text.partition(f"\n{name} ")[2][:12].partition("\n")[0].strip()
        return kernel_number(number)

    def drm_nodes(self, gpu: Gpu) -> list[str]:
        names = self._host.list_directory(f"{self._sys}/bus/pci/devices/{gpu.address}/drm")
        return [f"dri/{name}" for name in names if name.startswith(("card", "renderD"))]

    def node_permissions(self) -> tuple[int, int, int] | None:
        """Read the mode, owner and group for device nodes, or None if none is to be made."""
        fields = self._fields(f"{self._driver}/params")
        mode, uid, gid, may_make = (
            default if (number := kernel_number(fields.get(name, ""))) is None else number
            for name, default in (
                ("DeviceFileMode", 0o666),
                ("DeviceFileUID", 0),
                ("DeviceFileGID", 0),
                ("ModifyDeviceFiles", 1),
            )
        )
        return (mode & 0o777, uid, gid) if may_make else None

    def firmware_directory(self) -> str:
        path = f"{self._sys}/module/firmware_class/parameters/path"
        return (self._host.read_text(path) or "").strip()
