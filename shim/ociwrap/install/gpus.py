"""What `install` does for the GPUs of a host that runs Docker or podman."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from ociwrap.host.cdi_registry import Registry, cdi_registry
from ociwrap.host.host import Unreadable
from ociwrap.host.machine import Machine
from ociwrap.install.changes import Changes, backup_of, read_text
from ociwrap.install.program import policy_of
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


def generate_command(path: str, policy: Policy) -> str:
    """Name the policy unless it is the node's own, since it may say where the driver is."""
    flags = [] if policy["name"] == policy_of("ociwrap") else ["--policy", policy["name"]]
    return shlex.join(["ociwrap", "cdi", "generate", "--output", path, *flags])


def offer_cdi_file(policy: Policy, is_for_docker: bool, changes: Changes) -> None:
    """The engine resolves a CDI name itself, so without a file it fails before we are called."""
    with suppress(Unreadable):
        files = cdi_registry(Machine("/"), policy["settings"]).files
        if has_nvidia_gpu(policy) and not any(file.may_define(GPU_KIND) for file in files):
            where = " where Docker has CDI on" if is_for_docker else ""
            aim = f"for --device {GPU_KIND}=all to work{where}"
            changes.note(f"{aim}, run as root: {generate_command(USUAL_PATH, policy)}")


def note_idle_cdi_files(changes: Changes) -> None:
    """The operator wrote them, and another engine may still use them, so they are only named."""
    with suppress(Unreadable):  # no policy is read, so that a broken one cannot stop an uninstall
        for file in Registry(Machine("/"), USUAL_CDI_DIRS).files:
            if file.is_own:
                cause = f"the devices of {file.path} work only under ociwrap"
                saved = backup_of(Path(file.path))
                remedy = f"move {saved} back in its place" if saved.exists() else "remove that file"
                changes.note(f"{cause}; unless another engine still uses them, {remedy}")
