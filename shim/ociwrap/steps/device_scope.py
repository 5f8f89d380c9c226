"""Which devices one container may have, and what is done about the others."""

from __future__ import annotations

from ociwrap.devices import EVERYTHING, OCI_DEFAULTS, Devices, DeviceSet
from ociwrap.host import Unreadable
from ociwrap.lean import dump_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.device_values import DevicePattern
    from ociwrap.policy.keys import Settings

_DEFAULTS = DeviceSet(OCI_DEFAULTS)


class Scope:
    def __init__(self, settings: Settings, host: Host, decision: Decision) -> None:
        self.host = host
        self.decision = decision
        self.is_filtering = settings["devices.on-violation"] != "keep"
        self._settings = settings
        self._allowed = DeviceSet(decision.grants)
        self._unexpanded = settings["devices.allow"]
        self._bindable: DeviceSet | None = None

    def allow(self, devices: Devices) -> None:
        self._allowed.add(devices)

    def allowed(self) -> DeviceSet:
        """Beyond the defaults. Paths are looked up only for a container that has other devices."""
        for devices in self._expand(self._unexpanded):
            self._allowed.add(devices)
        self._unexpanded = []
        return self._allowed

    def access_to(self, devices: Devices) -> str:
        return _DEFAULTS.access_to(devices) or self.allowed().access_to(devices)

    def allows(self, devices: Devices) -> bool:
        return bool(self.access_to(devices))

    def bind_access(self, device: Devices) -> str:
        """The access that `allow-bind` gives to a bind mount of the device."""
        if self._bindable is None:
            patterns = (
                [] if self.decision.subject.is_sandbox else self._settings["devices.allow-bind"]
            )
            self._bindable = DeviceSet(self._expand(patterns))
        return self._bindable.access_to(device)

    def reject(
        self, rule: str, path: str, what: str, needed: list[Devices], key: str = "allow"
    ) -> bool:
        """Records a violation. Returns whether the caller is to remove the thing."""
        if needed is EVERYTHING:
            remedy = 'devices.on-violation = "keep"'
        else:
            entries = [str(devices).removesuffix(" rwm") for devices in needed]
            remedy = f"devices.{key} = [{', '.join(map(dump_json, entries))}]"
        if self._settings["devices.on-violation"] == "refuse":
            self.decision.refuse(rule, path, f"{what} is not allowed", remedy)
            return False
        self.decision.edit(rule, path, f"removed: {what} is not allowed", remedy)
        return True

    def _expand(self, patterns: list[DevicePattern]) -> list[Devices]:
        found = []
        for pattern in patterns:
            if not pattern["path"]:
                kinds = "cb" if pattern["kind"] == "a" else pattern["kind"]
                numbers = pattern["major"], pattern["minor"]
                found += [Devices(kind, *numbers, pattern["access"]) for kind in kinds]
                continue
            try:
                for match in self.host.expand(pattern["path"]):
                    nodes = self.host.devices_at(match).values()
                    found += [device.with_access(pattern["access"]) for device in nodes]
            except Unreadable as error:
                self.decision.cannot_judge("linux.devices", error)
        return found
