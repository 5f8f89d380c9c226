"""More devices for a GPU container. An image can set these variables too.

So each must be in the device plugin's answer, or allowed by the policy.
"""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.base.globs import matches_any
from ociwrap.base.lean import join_path
from ociwrap.decision.case import Request
from ociwrap.decision.findings import Remedy
from ociwrap.nvidia import request as channels
from ociwrap.nvidia.placement import READ_ONLY, Placement
from ociwrap.oci.access import environment
from ociwrap.steps.devices.requests import ignore_request, split_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.nvidia.device_nodes import DriverNodes

# For each extra: its variable, the value that asks, and its device nodes below dev/.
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
    case: Case, variables: dict[str, str], nodes: DriverNodes, placement: Placement
) -> None:
    driver = nodes.driver
    dev = driver.host_path("")
    for extra, (variable, value, *patterns) in _EXTRAS.items():
        if variables.get(variable) != value:
            continue
        if not _may_have_extra(case, extra, variable):
            remedy = Remedy("nvidia.allow-extras", [extra])
            ignore_request(case, "process.env", f"ignored {variable}", remedy)
            continue
        names = [path.removeprefix(dev) for p in patterns for path in case.host.expand(p, dev)]
        capability = extra.removeprefix("mig-")
        if not patterns and not channels.is_privileged(case.spec):
            ignore_request(case, "process.env", f"ignored {variable}: it needs CAP_SYS_ADMIN")
        elif not patterns and driver.kernel.capability_minor(capability) is not None:
            names = [driver.capability_node(capability)]
        added = [nodes.grant(names)]
        if extra == "gds" and names:
            for path in _GDS_FILES:
                source = join_path(driver.dev_root, path[1:])
                if case.host.stat(source) and placement.bind(path, source, READ_ONLY):
                    added.append(path)
        if any(added):
            message = f"added {', '.join(filter(None, added))} for {extra}"
            case.edit("nvidia.extra", "linux.devices", message)
    _add_imex_channels(case, nodes)


def _may_have_extra(case: Case, extra: str, variable: str) -> bool:
    if extra in case.settings["nvidia.allow-extras"]:
        return True
    if not _keeps_allocated(case):
        return False
    from ociwrap.nvidia.allocated import is_plugins_variable

    return is_plugins_variable(case, variable)


def _may_have_channel(case: Case, channel: str) -> bool:
    if matches_any(case.settings["nvidia.allow-imex-channels"], channel):
        return True
    if not _keeps_allocated(case):
        return False
    from ociwrap.nvidia.allocated import own_channels

    return channel in own_channels(case)


def _keeps_allocated(case: Case) -> bool:
    return case.settings["devices.keep-allocated"] and channels.needs_allocation(case)


def _imex_request(case: Case) -> Request | None:
    marked = [one for one in channels.markers(case.spec) if one[0].startswith("imex/")]
    by_mounts = None
    if marked:
        ids = [name.removeprefix("imex/") for name, _ in marked]
        by_mounts = channels.if_mounts_count(case, Request(ids, case.mount_path(marked[0][1])))
    named = split_names(environment(case.spec).get(channels.IMEX_VARIABLE, ""))
    ids = [name for name in named if name != "all"]
    by_variable = Request(ids, "process.env") if ids else None
    if (by_mounts or by_variable) and channels.needs_allocation(case):
        from ociwrap.nvidia.allocated import allocated_channels

        return allocated_channels(case, by_mounts, by_variable)
    return by_mounts or channels.if_variable_counts(case, by_variable)


def _add_imex_channels(case: Case, nodes: DriverNodes) -> None:
    """Grant the IMEX channels that exist. None is made: that is for an administrator to do."""
    request = _imex_request(case)
    if not request:
        return
    for channel in request.ids:
        is_number = channel.isascii() and channel.isdecimal()
        if is_number and not _may_have_channel(case, channel):
            remedy = Remedy("nvidia.allow-imex-channels", [shorten(channel)])
            ignore_request(case, request.path, "ignored an IMEX channel", remedy)
        elif not is_number or len(channel) > 7 or not nodes.driver.device(_IMEX_CHANNEL + channel):
            message = f'"{shorten(channel)}" is no IMEX channel of this host; create its node'
            case.refuse("nvidia.unknown-device", request.path, message)
        elif added := nodes.grant([_IMEX_CHANNEL + channel]):
            case.edit("nvidia.extra", request.path, f"added {added}")
