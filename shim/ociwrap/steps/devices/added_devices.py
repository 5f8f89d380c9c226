"""Whether the policy lets `device add` give a device: it must be one that a bundle could keep."""

from ociwrap.decision.case import Case
from ociwrap.decision.device_scope import DeviceScope
from ociwrap.decision.findings import Remedy


def judge_added_devices(case: Case) -> None:
    """Refuse each device that is to be added and that the policy does not allow."""
    assert case.asked.addition
    (name, wanted), settings, scope = case.asked.addition, case.settings, DeviceScope(case)
    # A GPU or a CDI device is the kubelet's to give, and so an administrator's too.
    if not scope.is_filtering or (not name.startswith("/") and settings["devices.keep-allocated"]):
        return
    for entry in settings["devices.add"]:
        for path in case.host.expand(entry["host"]) if entry["host"].startswith("/") else ():
            for device in case.host.devices_at(path).values():
                scope.allow(device.with_access(entry["access"]))
    for device in wanted:
        if device.without_access("m" + scope.access_to(device) + scope.bind_access(device)).access:
            remedy = Remedy("devices.allow", [device.as_entry])
            case.refuse("devices.node", "linux.devices", f"{device} is not allowed", remedy)
