"""The driver as a whole: its GPUs by any of their names, and its device nodes."""

from __future__ import annotations

from ociwrap.base.lean import join_path
from ociwrap.linux.devices import Devices
from ociwrap.nvidia.installation import Installation
from ociwrap.nvidia.kernel import Gpu, Kernel, Mig, NoDriver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.host.host import Host
    from ociwrap.policy.settings import Settings

_NVIDIA_MAJOR = 195
_FIXED_MINORS = {"nvidiactl": 255, "nvidia-modeset": 254}


class Driver:
    """The driver of one host. Its methods raise NoDriver."""

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host
        self._settings = settings
        self._installation: Installation | None = None
        self._has_asked_nvml = False
        try:
            self.kernel = Kernel(host, settings["nvidia.proc-root"])
        except NoDriver as error:
            raise self._explained(error) from None
        self.gpus = self.kernel.gpus
        self.cuda_version: str | None = None

    @property
    def installation(self) -> Installation:
        if not self._installation:
            root = self._settings["nvidia.driver-root"]
            try:
                self._installation = Installation(self._host, self.kernel, root)
            except NoDriver as error:
                raise self._explained(error) from None
        return self._installation

    def _explained(self, error: NoDriver) -> NoDriver:
        from ociwrap.nvidia.platforms import explain

        return explain(error, self._host, self._settings)

    @property
    def dev_root(self) -> str:
        if chosen := self._settings["nvidia.dev-root"]:
            return chosen
        try:
            root = self.installation.root
        except NoDriver:  # the device nodes can be judged without the libraries
            return "/"
        return root if self._host.stat(join_path(root, "dev/nvidiactl")) else "/"

    def ask_nvml(self) -> None:
        """Fill in what only NVML knows. It can take seconds, and hangs on a GPU that has failed."""
        if not self._has_asked_nvml:
            from ociwrap.nvidia.nvml import complete

            self.cuda_version = complete(self._host, self.kernel, self.installation)
            self._has_asked_nvml = True

    def units(self) -> list[Gpu | Mig]:
        """List what "all" means: each GPU, or its MIG devices if it is split."""
        if self.kernel.faults:
            raise NoDriver(self.kernel.faults[0])
        units: list[Gpu | Mig] = []
        for gpu in self.gpus:
            units += gpu.migs or [gpu]
        return units

    def find(self, name: str) -> Gpu | Mig | None:
        """Find a GPU by index, UUID or PCI address, or a MIG device by any of its three names.

        The start of a UUID will do, if only one starts so.
        """
        name = name.lower()
        if found := self._match(name):
            return found
        is_index = name.replace(":", "").isdecimal()
        if is_index or name.startswith("mig-") or not all(gpu.uuid for gpu in self.gpus):
            self.ask_nvml()
        starting = self.starting_with(name)
        return self._match(name) or (starting[0] if len(starting) == 1 else None)

    def starting_with(self, name: str) -> list[Gpu | Mig]:
        """List those whose UUID starts so. Swarm's guide has users write only its first part."""
        if len(name) <= len("GPU-"):
            return []
        units: list[Gpu | Mig] = [*self.gpus, *(mig for gpu in self.gpus for mig in gpu.migs)]
        return [unit for unit in units if (unit.uuid or "").lower().startswith(name.lower())]

    def _match(self, name: str) -> Gpu | Mig | None:
        for gpu in self.gpus:
            if name in (_text(gpu.index), _text(gpu.uuid)) or _is_address(name, gpu.address):
                return gpu
            for mig in gpu.migs:
                by_index = None if mig.index is None else f"{gpu.index}:{mig.index}"
                if name in (by_index, _text(mig.uuid), mig.long_name.lower()):
                    return mig
        return None

    def device(self, name: str) -> Devices | None:
        """Find the device of a name under dev/. The kernel's numbers beat a stale device node's."""
        majors = self.kernel.majors
        major = minor = None
        if name in ("nvidia-uvm", "nvidia-uvm-tools"):
            major = majors.get("nvidia-uvm")
            minor = 0 if name == "nvidia-uvm" else 1
        elif (number := name.removeprefix("nvidia-caps/nvidia-cap")).isdecimal():
            major, minor = majors.get("nvidia-caps"), int(number)
        elif name in _FIXED_MINORS or name.removeprefix("nvidia").isdecimal():
            major = majors.get("nvidia") or majors.get("nvidia-frontend")
            minor = _FIXED_MINORS.get(name) or int(name.removeprefix("nvidia"))
            if not major and not self._host.device(self.host_path(name)):
                major = _NVIDIA_MAJOR
        if major and minor is not None:
            return Devices("c", major, minor)
        return self._host.device(self.host_path(name))

    def host_path(self, name: str) -> str:
        return join_path(self.dev_root, f"dev/{name}")

    def capability_node(self, capability: str) -> str:
        minor = self.kernel.capability_minor(capability)
        if minor is None or "nvidia-caps" not in self.kernel.majors:
            raise NoDriver(f"the driver has no node for the MIG capability {capability}")
        return f"nvidia-caps/nvidia-cap{minor}"


def _text(value: object) -> str | None:
    return None if value is None else str(value).lower()


def _is_address(name: str, address: str) -> bool:
    """NVML writes the domain with eight digits, and lspci leaves a zero one out."""
    if "." not in name:
        return False
    return (name if name.count(":") == 2 else f":{name}").lstrip("0") == address.lower().lstrip("0")


def has_module(host: Host, settings: Settings) -> bool:
    return host.is_directory(join_path(settings["nvidia.proc-root"], "proc/driver/nvidia"))


def find_driver(host: Host, settings: Settings) -> Driver:
    return host.once(Driver, lambda: Driver(host, settings))
