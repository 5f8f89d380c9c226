"""Links in /dev/char and /dev/block, by which runc 1.1 names a device to systemd.

Without its link a device works until `systemctl daemon-reload`, and is then denied.
"""

from __future__ import annotations

from ociwrap import cgroups
from ociwrap.devices import ANY, OCI_DEFAULTS, UNDENIABLE, Devices, DeviceSet, granted_by
from ociwrap.host import Unreadable
from ociwrap.lean import join_path
from ociwrap.spec.access import items

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


_STOCK = DeviceSet(OCI_DEFAULTS + UNDENIABLE)


def link_devices(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    named = {Devices.of_node(node).numbers: node["path"] for node in items(spec, "linux.devices")}
    try:
        if cgroups.manager(spec, host) != "systemd":
            return
        for device in granted_by(items(spec, "linux.resources.devices")).members():
            if ANY in (device.major, device.minor) or _STOCK.opens(device):
                continue
            target = decision.host_nodes.get(device.numbers)
            if not target and (found := host.device(named.get(device.numbers, ""))):
                target = named[device.numbers] if found.numbers == device.numbers else None
            if target and not host.stat(f"/sys/{_link_name(device)}"):
                ensure_link("/", device, target, host, decision)
    except Unreadable as error:
        decision.cannot_judge("linux.devices", error)


def ensure_link(root: str, device: Devices, target: str, host: Host, decision: Decision) -> None:
    path = join_path(root, _link_name(device))

    def make() -> None:
        from ociwrap.image.root import ImageRoot

        ImageRoot(root).link(f"/{_link_name(device)}", target)

    if not host.stat(path):
        decision.effect(
            "devices.link",
            "linux.devices",
            f"linked the host's {path} to {target}",
            make,
            is_needed=False,
        )


def _link_name(device: Devices) -> str:
    return f"dev/{'char' if device.kind == 'c' else 'block'}/{device.major}:{device.minor}"
