"""Which devices one container may have, and what is done about the others."""

from __future__ import annotations

from ociwrap.decision.findings import Remedy
from ociwrap.linux.devices import EVERYTHING, OCI_DEFAULTS, Devices, DeviceSet
from ociwrap.oci.access import items
from ociwrap.oci.device_rules import granted_by, is_reset, of_node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.decision.case import Case
    from ociwrap.decision.types import RuleId
    from ociwrap.policy.device_values import DevicePattern
    from ociwrap.policy.settings import KeyName

_ALLOW: Final = "devices.allow"
_DEFAULTS = DeviceSet(OCI_DEFAULTS)


class DeviceScope:
    def __init__(self, case: Case) -> None:
        self._case = case
        self.is_filtering = case.settings["devices.on-violation"] != "keep"
        keeps = case.settings["devices.keep-allocated"] and case.subject.namespace is not None
        self._allowed = DeviceSet(case.plan.grants + (_allocated(case) if keeps else []))
        self._unexpanded = case.settings["devices.allow"]
        self._bindable = DeviceSet([]) if case.subject.is_sandbox else None

    def allow(self, devices: Devices) -> None:
        self._allowed.add(devices)

    def allowed(self) -> DeviceSet:
        """Return what the policy allows beyond the OCI defaults. Its paths are looked up now."""
        for devices in self._expand(self._unexpanded):
            self._allowed.add(devices)
        self._unexpanded = []
        return self._allowed

    def access_to(self, devices: Devices) -> str:
        return _DEFAULTS.access_to(devices) or self.allowed().access_to(devices)

    def allows(self, devices: Devices) -> bool:
        return bool(self.access_to(devices))

    def bind_access(self, device: Devices) -> str:
        """Return the access that `allow-bind` gives to a bind mount of the device."""
        if self._bindable is None:
            self._bindable = DeviceSet(self._expand(self._case.settings["devices.allow-bind"]))
        return self._bindable.access_to(device)

    def reject(
        self, rule_id: RuleId, path: str, what: str, needed: list[Devices], key: KeyName = _ALLOW
    ) -> bool:
        """Report a device that is not allowed. Return whether the caller is to remove it."""
        if needed is EVERYTHING:
            remedy = Remedy("devices.on-violation", "keep")
        else:
            remedy = Remedy(key, [devices.as_entry for devices in needed])
        if self._case.settings["devices.on-violation"] == "refuse":
            self._case.refuse(rule_id, path, f"{what} is not allowed", remedy)
            return False
        self._case.edit(rule_id, path, f"removed: {what} is not allowed", remedy)
        return True

    def _expand(self, patterns: list[DevicePattern]) -> list[Devices]:
        found = []
        for pattern in patterns:
            if not pattern["path"]:
                kinds = "cb" if pattern["kind"] == "a" else pattern["kind"]
                numbers = pattern["major"], pattern["minor"]
                found += [Devices(kind, *numbers, pattern["access"]) for kind in kinds]
                continue
            with self._case.reading("linux.devices"):
                for match in self._case.host.expand(pattern["path"]):
                    nodes = self._case.host.devices_at(match).values()
                    found += [device.with_access(pattern["access"]) for device in nodes]
        return found


def _allocated(case: Case) -> list[Devices]:
    """List what the kubelet allocated: each device node that has a device rule of its own.

    A pod has no field for devices. CRI-O adds those that an annotation names in the same way.
    """
    rules, asked = items(case.spec, "linux.resources.devices"), case.subject.authors_devices
    nodes = {
        of_node(node).numbers
        for node in items(case.spec, "linux.devices")
        if node["path"] not in asked
    }
    allow_alls = [at for at, rule in enumerate(rules) if is_reset(rule) and rule.get("allow")]
    # A privileged pod has all of the host's device nodes, and a rule that allows all. CDI adds its
    # rules after that one, but containerd drops those of the kubelet's own devices.
    granted = granted_by(rules[allow_alls[-1] + 1 :] if allow_alls else rules).members()
    if allow_alls and nodes and case.settings["devices.on-violation"] != "keep":
        from ociwrap.decision.allocated import devices_from_kubelet

        granted += devices_from_kubelet(case)
    return [device for device in granted if device.numbers in nodes]
