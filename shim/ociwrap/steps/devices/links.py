"""Links in /dev/char and /dev/block, by which runc 1.1 names a device to systemd.

Without its link a device works until `systemctl daemon-reload`, and is then denied.
"""

from ociwrap.base.lean import join_path
from ociwrap.decision.case import Case
from ociwrap.host import cgroups
from ociwrap.linux.devices import ALWAYS_OPEN, ANY, Devices
from ociwrap.oci.access import items
from ociwrap.oci.device_rules import granted_by, of_node


def link_devices(case: Case) -> None:
    """Under systemd, link each device that the container may open and the host has no link for."""
    named = {of_node(node).numbers: node["path"] for node in items(case.spec, "linux.devices")}
    with case.reading("linux.devices"):
        if cgroups.manager(case.spec, case.host) != "systemd":
            return
        for device in granted_by(items(case.spec, "linux.resources.devices")).members():
            if ANY in (device.major, device.minor) or ALWAYS_OPEN.opens(device):
                continue
            target = case.plan.host_nodes.get(device.numbers)
            if not target and (found := case.host.device(named.get(device.numbers, ""))):
                target = named[device.numbers] if found.numbers == device.numbers else None
            if target and not case.host.stat(f"/sys/{device.link_name}"):
                ensure_link(case, "/", device, target)


def ensure_link(case: Case, root: str, device: Devices, target: str) -> None:
    path = join_path(root, device.link_name)

    def make() -> None:
        case.host.open_tree(root).link(f"/{device.link_name}", target)

    if not case.host.stat(path):
        message = f"linked the host's {path} to {target}"
        work = f"link the host's {path}", make
        case.effect("devices.link", "linux.devices", message, work, is_needed=False)
