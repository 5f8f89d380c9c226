"""Which of the policy's resource options holds for a container: a default, or a forced one."""

from __future__ import annotations

from ociwrap import cgroups
from ociwrap.policy.select import resource_options
from ociwrap.steps.limits import RESOURCES, Limits
from ociwrap.units import CPU_PERIOD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

DEFAULT, FORCE = "defaults.resources", "force.resources"
# Each option's field, then the files that say the same under `unified`.
FIELDS = {
    "cpus": ("cpu.quota", "cpu.max"),
    "cpu-shares": ("cpu.shares", "cpu.weight", "cpu.weight.nice"),
    "cpuset-cpus": ("cpu.cpus", "cpuset.cpus"),
    "cpuset-mems": ("cpu.mems", "cpuset.mems"),
    "cpu-rt-runtime": ("cpu.realtimeRuntime",),
    "cpu-rt-period": ("cpu.realtimePeriod",),
    "memory": ("memory.limit", "memory.max"),
    "memory-swap": ("memory.swap", "memory.swap.max"),
    "memory-reservation": ("memory.reservation", "memory.low"),
    "memory-swappiness": ("memory.swappiness",),
    "oom-kill-disable": ("memory.disableOOMKiller",),
    "pids-limit": ("pids.limit", "pids.max"),
    "blkio-weight": ("blockIO.weight", "io.weight", "io.bfq.weight"),
}


class Options(Limits):
    def __init__(self, spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
        super().__init__(spec, decision)
        self.host = host
        self.forced = resource_options(settings, "force")
        self.defaults = {} if self.is_update else resource_options(settings, "defaults")
        for options in (self.forced, self.defaults):
            if "cpus" in options:
                options["cpus"] = options["cpus"], CPU_PERIOD
            elif "cpu-quota" in options or "cpu-period" in options:
                options["cpus"] = options.pop("cpu-quota", -1), options.pop("cpu-period", 0)
        # Before any edit, so that one option's edit is not taken for the bundle's word on another.
        self._stated = {option for option in FIELDS if self._is_stated(option)}

    def _is_stated(self, option: str) -> bool:
        field, *files = FIELDS[option]
        value = self.get(field)
        if option == "cpus" and self.is_update:
            value = value or self.get("cpu.period")
        # To a newer runc, an update to zero pids is a limit.
        zero_counts = option == "memory-swappiness" or (option == "pids-limit" and self.is_update)
        is_stated = value is not None if zero_counts else bool(value)
        return is_stated or any(name in self.unified for name in files)

    def __contains__(self, option: str) -> bool:
        return option in self.forced or option in self.defaults

    def is_stated(self, option: str) -> bool:
        return option in self._stated

    def choose(self, option: str, is_stated: bool | None = None) -> tuple[str, Any] | None:
        """The rule id and the value. An update is changed only in what it would change."""
        is_stated = self.is_stated(option) if is_stated is None else is_stated
        if option in self.forced and (is_stated or not self.is_update):
            return FORCE, self.forced[option]
        return (
            (DEFAULT, self.defaults[option]) if option in self.defaults and not is_stated else None
        )

    def clear_unified(self, rule: str, option: str) -> None:
        own = self.forced.get("cgroup-conf", {})
        for name in FIELDS[option][1:]:
            if name in self.unified and name not in own:
                del self.unified[name]
                message = f"removed {name}, which would override {option}"
                self.decision.edit(rule, f"{RESOURCES}.unified", message, reset(rule, option))

    def supports(self, feature: str) -> bool:
        return cgroups.supports(self.host, feature)

    def ignore(self, option: str, cause: str) -> None:
        self.decision.warn("resources.ignored", RESOURCES, f"{option} is not applied: {cause}")

    def reject(self, option: str, cause: str) -> None:
        self.decision.refuse("resources.invalid", RESOURCES, f"the policy's {option} {cause}")


def reset(rule: str, option: str) -> str:
    """The remedy for a forced option. The CPU limit has three spellings."""
    names = ("cpus", "cpu-quota", "cpu-period") if option == "cpus" else (option,)
    return "reset = [" + ", ".join(f'"{rule}.{name}"' for name in names) + "]"
