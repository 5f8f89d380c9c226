"""More devices for a GPU container. An image can set these variables, so each must be allowed."""

from __future__ import annotations

from ociwrap.errors import shorten
from ociwrap.globs import matches_any
from ociwrap.lean import join_path
from ociwrap.nvidia.request import ignore_request, imex_channels, is_privileged
from ociwrap.steps.driver_files import READ_ONLY, bind_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.steps.driver_nodes import DriverNodes

# For each extra: its variable, the value that asks, and its nodes below dev/.
_EXTRAS = {
    "gds": ("NVIDIA_GDS", "enabled", "nvidia-fs*"),
    "mofed": ("NVIDIA_MOFED", "enabled", "infiniband/uverbs*", "infiniband/rdma_cm"),
    "nvswitch": ("NVIDIA_NVSWITCH", "enabled", "nvidia-nvswitch*"),
    "gdrcopy": ("NVIDIA_GDRCOPY", "enabled", "gdrdrv"),
    "mig-config": ("NVIDIA_MIG_CONFIG_DEVICES", "all"),
    "mig-monitor": ("NVIDIA_MIG_MONITOR_DEVICES", "all"),
}
_GDS_FILES = ("/run/udev", "/etc/cufile.json")
_IMEX_CHANNEL = "nvidia-caps-imex-channels/channel"


def add_extras(
    variables: dict[str, str], nodes: DriverNodes, host: Host, decision: Decision
) -> None:
    driver = nodes.driver
    dev = driver.host_path("")
    for extra, (variable, value, *patterns) in _EXTRAS.items():
        if variables.get(variable) != value:
            continue
        if extra not in decision.settings["nvidia.allow-extras"]:
            remedy = f'nvidia.allow-extras = ["{extra}"]'
            ignore_request(decision, "process.env", f"ignored {variable}", remedy)
            continue
        names = [path.removeprefix(dev) for p in patterns for path in host.expand(p, dev)]
        capability = extra.removeprefix("mig-")
        if not patterns and not is_privileged(decision.spec):
            ignore_request(decision, "process.env", f"ignored {variable}: it needs CAP_SYS_ADMIN")
        elif not patterns and driver.kernel.capability_minor(capability) is not None:
            names = [driver.capability_node(capability)]
        added = [nodes.grant(names)]
        if extra == "gds" and names:
            sources = {path: join_path(driver.dev_root, path[1:]) for path in _GDS_FILES}
            present = {path: source for path, source in sources.items() if host.stat(source)}
            added += bind_files(present, READ_ONLY, host, decision)
        if any(added):
            message = f"added {', '.join(filter(None, added))} for {extra}"
            decision.edit("nvidia.extra", "linux.devices", message)
    _add_imex_channels(nodes, decision)


def _add_imex_channels(nodes: DriverNodes, decision: Decision) -> None:
    """A channel is how an administrator shares memory between nodes, so none is made here."""
    request = imex_channels(decision.spec, decision)
    for channel in request.ids if request else ():
        assert request
        is_number = channel.isascii() and channel.isdecimal()
        if is_number and not matches_any(decision.settings["nvidia.allow-imex-channels"], channel):
            remedy = f'nvidia.allow-imex-channels = ["{shorten(channel)}"]'
            ignore_request(
                decision, request.path, f"ignored IMEX channel {shorten(channel)}", remedy
            )
        elif not is_number or len(channel) > 7 or not nodes.driver.device(_IMEX_CHANNEL + channel):
            message = f'"{shorten(channel)}" is no IMEX channel of this host; create its node'
            decision.refuse("nvidia.unknown-device", request.path, message)
        elif added := nodes.grant([_IMEX_CHANNEL + channel]):
            decision.edit("nvidia.extra", request.path, f"added {added}")
