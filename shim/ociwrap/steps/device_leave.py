"""Whether the policy lets `device add` give a device: it must be one that a bundle could keep."""

from __future__ import annotations

from ociwrap.lean import dump_json
from ociwrap.steps.device_scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


def judge_added_devices(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    """A GPU or a CDI device is the kubelet's to give, and so an administrator's too."""
    is_allocation = not decision.made_with["name"].startswith("/")
    if settings["devices.on-violation"] == "keep" or (
        is_allocation and settings["devices.keep-allocated"]
    ):
        return
    scope = Scope(settings, host, decision)
    for entry in settings["devices.add"]:
        for path in host.expand(entry["host"]) if entry["host"].startswith("/") else ():
            for device in host.devices_at(path).values():
                scope.allow(device.with_access(entry["access"]))
    for device in decision.made_with["wanted"]:
        if device.without_access("m" + scope.access_to(device) + scope.bind_access(device)).access:
            remedy = f"devices.allow = [{dump_json(str(device).removesuffix(' rwm'))}]"
            decision.refuse("devices.node", "linux.devices", f"{device} is not allowed", remedy)
