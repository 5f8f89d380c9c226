"""`devices.add`: devices that a container gets without asking."""

from __future__ import annotations

from ociwrap.host import Unreadable
from ociwrap.steps.granting import grant_node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.device_values import AddedDevice
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


def add_devices(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    for entry in settings["devices.add"]:
        add_device(spec, entry, host, decision)


def add_device(spec: Json, entry: AddedDevice, host: Host, decision: Decision) -> None:
    try:
        if entry["host"].startswith("/"):
            _add(spec, entry, host, decision)
        else:
            _add_by_cdi_name(entry, host, decision)
    except Unreadable as error:
        decision.cannot_judge("linux.devices", error)


def _add(spec: Json, entry: AddedDevice, host: Host, decision: Decision) -> None:
    found = False
    for match in host.expand(entry["host"]):
        for host_path, device in host.devices_at(match).items():
            found = True
            path = (entry["container"] or match) + host_path.removeprefix(match)
            granted = device.with_access(entry["access"])
            if grant_node(spec, decision, granted, path, host_path):
                decision.edit("devices.add", "linux.devices", f"added {path} ({granted})")
    if not found and not entry["optional"]:
        decision.refuse(
            "devices.missing",
            "linux.devices",
            f"{entry['host']} is to be added, but this host has no such device; "
            'load its driver, or end the entry with ":optional"',
        )


def _add_by_cdi_name(entry: AddedDevice, host: Host, decision: Decision) -> None:
    from ociwrap.steps.requests import provide

    if entry["optional"]:
        attempt = decision.trial()
        provide([entry["host"]], "linux.devices", host, attempt)
        absent = ("cdi.unknown-device", "nvidia.unknown-device", "nvidia.no-driver")
        if any(violation.rule in absent for violation in attempt.violations):
            return
    provide([entry["host"]], "linux.devices", host, decision)
