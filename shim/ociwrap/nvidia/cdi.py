"""CDI files that NVIDIA's toolkit wrote. Their hooks are not run, and their numbers may be old."""

from __future__ import annotations

from ociwrap.nvidia.device_nodes import DriverNodes
from ociwrap.nvidia.driver import find_driver
from ociwrap.nvidia.hooks import is_cdi_hook, take_over
from ociwrap.nvidia.kernel import NeedsCdiFile, NoDriver
from ociwrap.nvidia.request import GPU_KIND
from ociwrap.steps.devices.cdi import CdiEditor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.host.cdi_registry import CdiFile
    from ociwrap.linux.devices import Devices
    from ociwrap.oci.types import Hook, HookStage


class NvidiaCdiEditor(CdiEditor):
    def stale_advice(self, file: CdiFile) -> str:
        try:
            find_driver(self.case.host, self.case.settings).installation  # noqa: B018
        except NeedsCdiFile as need:
            return f"a {need.platform} host needs it, so write it again with '{need.command}'"
        except NoDriver:
            pass
        if file.document["kind"] == GPU_KIND:
            return "delete it, since ociwrap needs none, or generate it again"
        return super().stale_advice(file)

    def live_device(self, file: CdiFile, path: str) -> Devices | None:
        """After a reboot a device node may be missing, and the UVM major may have moved."""
        name = path.removeprefix("/dev/")
        if "nvidia.com/" not in file.document["kind"] or not name.startswith("nvidia"):
            return None
        try:
            driver = find_driver(self.case.host, self.case.settings)
            if device := driver.device(name):
                DriverNodes(self.case, driver).ensure_on_host(name, device)
        except NoDriver:
            return None
        return device

    def add_hook(self, stage: HookStage, hook: Hook) -> None:
        if is_cdi_hook(hook):
            take_over(self.case, hook, "hooks")
        else:
            super().add_hook(stage, hook)
