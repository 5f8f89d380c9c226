"""What `install` does for the GPUs of a host that runs Docker or podman."""

import re
from contextlib import suppress
from pathlib import Path

from ociwrap.host.cdi_registry import Registry, cdi_registry
from ociwrap.host.host import Unreadable
from ociwrap.host.machine import Machine
from ociwrap.install.changes import Changes, read_text
from ociwrap.nvidia.driver import has_module
from ociwrap.nvidia.request import GPU_KIND
from ociwrap.nvidia.request_file import USUAL_PATH
from ociwrap.policy.keys import USUAL_CDI_DIRS
from ociwrap.policy.types import Policy

_NVIDIA_GPU = re.compile(r"0x10de\s0x03")  # the vendor, then the class of display controllers


def has_nvidia_gpu(policy: Policy) -> bool:
    """Look on the bus too, since the driver may be loaded later."""
    devices = Path("/sys/bus/pci/devices").glob("*")
    kinds = (
        (read_text(one / "vendor") or "") + (read_text(one / "class") or "") for one in devices
    )
    return has_module(Machine("/"), policy["settings"]) or any(map(_NVIDIA_GPU.match, kinds))


def offer_cdi_file(policy: Policy, changes: Changes) -> None:
    """The engine resolves a CDI name itself, so without a file it fails before we are called."""
    with suppress(Unreadable):
        files = cdi_registry(Machine("/"), policy["settings"]).files
        if has_nvidia_gpu(policy) and not any(file.may_define(GPU_KIND) for file in files):
            command = f"ociwrap cdi generate --output {USUAL_PATH}"
            changes.note(f"for --device {GPU_KIND}=all to work, run as root: {command}")


def note_idle_cdi_files(changes: Changes) -> None:
    """The operator wrote them, and another engine may still use them, so they are only named."""
    with suppress(Unreadable):  # no policy is read, so that a broken one cannot stop an uninstall
        for file in Registry(Machine("/"), USUAL_CDI_DIRS).files:
            if file.is_own:
                cause = f"the devices of {file.path} work only under ociwrap"
                changes.note(f"{cause}; remove that file, unless another engine still uses it")
