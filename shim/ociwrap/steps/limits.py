"""Changing one cgroup limit without breaking those that depend on it."""

from __future__ import annotations

from ociwrap.spec.access import assign, lookup
from ociwrap.units import CPU_PERIOD, LARGEST_INT64, spell_cpus, spell_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

RESOURCES = "linux.resources"


class Limits:
    """`linux.resources`. Zero means unset at create, and unchanged in an update."""

    def __init__(self, spec: Json, decision: Decision) -> None:
        self.spec = spec
        self.decision = decision
        self.in_pod = decision.subject.namespace is not None
        self.is_update = decision.verb == "update"

    def get(self, field: str) -> Any:
        return lookup(self.spec, f"{RESOURCES}.{field}")

    @property
    def unified(self) -> dict[str, str]:
        """The runtime writes these files last, so they win over the fields."""
        return self.get("unified") or {}

    def put(self, rule: str, field: str, value: object, message: str, remedy: str = "") -> None:
        if self.get(field) != value:
            assign(self.spec, f"{RESOURCES}.{field}", value)
            self.decision.edit(rule, f"{RESOURCES}.{field}", message, remedy)

    def put_memory(self, rule: str, limit: int, message: str, remedy: str = "") -> None:
        """Keeps the swap allowance, which the spec gives as a sum with the limit."""
        before, swap = self.get("memory.limit") or 0, self.get("memory.swap") or 0
        if limit == before:
            return
        self.put(rule, "memory.limit", limit, message, remedy)
        if swap > 0:
            allowance = swap - before if before > 0 else 0 if self.in_pod else swap - limit
            if allowance == before and not self.in_pod:  # the engines' default: as much again
                allowance = limit
            self.put_swap(rule, limit + max(allowance, 0))
        if (self.get("memory.reservation") or 0) > limit:
            self.put(rule, "memory.reservation", limit, "lowered the reservation to the limit")

    def put_swap(self, rule: str, total: int) -> None:
        total = min(total, LARGEST_INT64)
        self.put(rule, "memory.swap", total, f"set memory and swap together to {spell_size(total)}")

    def put_cpu(self, rule: str, quota: int, period: int, verb: str, remedy: str = "") -> None:
        if (self.get("cpu.quota"), self.get("cpu.period")) == (quota, period):
            return
        assign(self.spec, f"{RESOURCES}.cpu.quota", quota)
        assign(self.spec, f"{RESOURCES}.cpu.period", period)
        amount = spell_cpus(quota, period or CPU_PERIOD) if quota > 0 else "unlimited"
        self.decision.edit(rule, f"{RESOURCES}.cpu.quota", f"{verb} cpus to {amount}", remedy)
        if 0 < quota < (self.get("cpu.burst") or 0):  # the kernel refuses a larger burst
            self.put(rule, "cpu.burst", quota, "lowered the burst to the quota")


def complete_cpu_limit(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    """An update of only the quota or the period is a new limit, and crun even lifts the old one."""
    cpu = lookup(spec, f"{RESOURCES}.cpu") or {}
    made_with = decision.made_with.get("cpu") or {}
    if bool(cpu.get("quota")) != bool(cpu.get("period")):
        quota = cpu.get("quota") or made_with.get("quota") or -1
        period = cpu.get("period") or made_with.get("period") or CPU_PERIOD
        if quota > 0 or settings["ceilings.cpus"]:
            Limits(spec, decision).put_cpu("resources.cpu-pair", quota, period, "spelled out")


def follow_with_swap(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    """The engine knows nothing of swap that the policy added, and v1 refuses a limit above it."""
    limits, (made_with, total) = Limits(spec, decision), decision.made_with["added_swap"]
    limit = limits.get("memory.limit") or 0
    is_settled = limits.get("memory.swap") or settings.get("force.resources.memory-swap")
    if limit and limit != made_with and not is_settled:
        allowance = limit if total == 2 * made_with else total - made_with
        limits.put_swap("resources.swap", limit + allowance if limit > 0 else -1)


def drop_device_rules(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    """runc ignores them in an update. crun applies them, and containerd sends its own, unjudged."""
    if lookup(spec, RESOURCES).pop("devices", None):
        message = "removed: an update does not change devices"
        decision.edit("devices.update", f"{RESOURCES}.devices", message)
