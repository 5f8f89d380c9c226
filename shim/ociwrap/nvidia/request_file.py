"""The CDI file that only asks ociwrap for a GPU, for engines that resolve CDI names themselves."""

from ociwrap.base.errors import Failure
from ociwrap.host.host import Host
from ociwrap.nvidia.driver import find_driver
from ociwrap.nvidia.kernel import NeedsCdiFile, NoDriver
from ociwrap.nvidia.request import GPU_KIND
from ociwrap.oci import request_hook
from ociwrap.oci.cdi_types import CdiDevice, CdiDocument, CdiHook
from ociwrap.policy.settings import Settings

USUAL_PATH = "/etc/cdi/nvidia.yaml"


def request_file(names: list[str]) -> CdiDocument:
    def device(name: str) -> CdiDevice:
        hook: CdiHook = {"hookName": "createRuntime", "path": request_hook.PATH}
        hook["args"] = [request_hook.FORMAT, name]
        return {"name": name, "containerEdits": {"hooks": [hook]}}

    return {
        "cdiVersion": "0.5.0",  # the first in which a name may start with a digit
        "kind": GPU_KIND,
        # Or an image's own "all" would count, whenever the rewritten bundle is run again.
        "containerEdits": {"env": ["NVIDIA_VISIBLE_DEVICES=void"]},
        "devices": [device(name) for name in names],
    }


def device_names(host: Host, settings: Settings) -> tuple[list[str], str]:
    """List the names for that file. If some cannot be learned now, also say which and why."""
    try:
        driver = find_driver(host, settings)
        driver.installation  # noqa: B018  (a Jetson has a kernel module too)
    except NeedsCdiFile as need:
        raise Failure(str(need)) from None
    except NoDriver as error:
        return ["all"], f'every device but "all" is left out, since {error}, and run this again'
    gap = ""
    try:
        driver.ask_nvml()
    except NoDriver as error:
        gap = f"indexes and MIG devices are left out: {error}"
    names: list[object] = ["all"]
    for gpu in sorted(driver.gpus, key=lambda gpu: gpu.index or 0):
        names += [gpu.index, gpu.uuid]
        for mig in gpu.migs:
            names += [f"{gpu.index}:{mig.index}", mig.uuid] if mig.uuid else []
    return [str(name) for name in names if name is not None], gap
