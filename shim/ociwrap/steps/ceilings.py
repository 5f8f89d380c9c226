"""Ceilings on memory, CPUs and pids. Having no limit is above any ceiling."""

from __future__ import annotations

from ociwrap import cgroups
from ociwrap.host import Unreadable
from ociwrap.steps.limits import RESOURCES, Limits
from ociwrap.units import (
    CPU_PERIOD,
    LEAST_QUOTA,
    MOST_PIDS,
    kernel_number,
    kernel_size,
    spell_cpus,
    spell_size,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


def enforce_ceilings(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    limits = Limits(spec, decision)
    try:
        if not limits.is_update and cgroups.manager(spec, host) == "none":
            message = "the container has no cgroup manager, so no ceiling would hold"
            decision.refuse("ceilings.no-cgroup", RESOURCES, message, 'reset = ["ceilings"]')
            return
    except Unreadable as error:
        decision.cannot_judge(RESOURCES, error)
    if most := settings["ceilings.memory"]:
        bound_memory(limits, most)
    if most := settings["ceilings.cpus"]:
        _bound_cpus(_Ceiling(limits, "cpus", most, spell_cpus), limits, most)
    if most := settings["ceilings.pids-limit"]:
        _bound_pids(_Ceiling(limits, "pids-limit", most, _spell_pids), limits, most)


class _Ceiling:
    """Judges amounts, of which None is no limit. Where one is to be lowered, gives the remedy."""

    def __init__(self, limits: Limits, name: str, most: int, spell: Callable[[int], str]) -> None:
        self.rule = f"ceilings.{name}"
        self.message = f"lowered {name} to {spell(most)}"
        self._limits = limits
        self._name = name
        self._most = most
        self._spell = spell

    def _judge(self, field: str, amount: int | None, may_refuse: bool) -> str:
        if amount is not None and amount <= self._most:
            return ""
        asked = "unlimited" if amount is None else self._spell(amount)
        remedy, decision = f'{self.rule} = "{asked}"', self._limits.decision
        if not may_refuse or decision.settings["ceilings.on-violation"] == "lower":
            return remedy
        message = f"{self._name} is {asked}, above the ceiling of {self._spell(self._most)}"
        decision.refuse(self.rule, f"{RESOURCES}.{field}", message, remedy)
        return ""

    def judge_field(self, field: str, amount: int, file: str) -> str:
        if not amount and self._limits.is_update:
            return ""
        # Behind a file the field is no fault, but is still set: after an update only it remains.
        may_refuse = file not in self._limits.unified
        if not may_refuse:
            self.message = f"backed {file} with a field that holds {self._spell(self._most)}"
        return self._judge(field, amount if amount > 0 else None, may_refuse)

    def bound_file(self, file: str, read: Callable[[str], int | None], lowered: str) -> None:
        unified = self._limits.unified
        if file in unified and (remedy := self._judge("unified", read(unified[file]), True)):
            unified[file] = lowered
            message = f"lowered {file} to {self._spell(self._most)}"
            self._limits.decision.edit(self.rule, f"{RESOURCES}.unified", message, remedy)


def bound_memory(limits: Limits, most: int) -> None:
    ceiling = _Ceiling(limits, "memory", most, spell_size)
    if remedy := ceiling.judge_field("memory.limit", limits.get("memory.limit") or 0, "memory.max"):
        limits.put_memory(ceiling.rule, most, ceiling.message, remedy)
    ceiling.bound_file("memory.max", kernel_size, str(most))


def _bound_pids(ceiling: _Ceiling, limits: Limits, most: int) -> None:
    if remedy := ceiling.judge_field("pids.limit", limits.get("pids.limit") or 0, "pids.max"):
        limits.put(ceiling.rule, "pids.limit", most, ceiling.message, remedy)
    ceiling.bound_file("pids.max", kernel_number, str(most))


def _bound_cpus(ceiling: _Ceiling, limits: Limits, most: int) -> None:
    quota, period = limits.get("cpu.quota") or 0, limits.get("cpu.period") or CPU_PERIOD
    amount = _per_standard_period(quota, period) if quota > 0 else quota
    if remedy := ceiling.judge_field("cpu.quota", amount, "cpu.max"):
        period = period if most * period >= LEAST_QUOTA * CPU_PERIOD else CPU_PERIOD
        limits.put_cpu(ceiling.rule, most * period // CPU_PERIOD, period, "lowered", remedy)

    def read_file(text: str) -> int | None:
        """A quota alone is for the period before it, which only `create` knows."""
        numbers = [kernel_number(word) or 0 for word in text.strip().split(" ")]
        if len(numbers) == 1 and not limits.is_update:
            numbers.append(min(period, CPU_PERIOD))
        return _per_standard_period(*numbers) if len(numbers) == 2 and all(numbers) else None

    ceiling.bound_file("cpu.max", read_file, f"{most} {CPU_PERIOD}")


def _spell_pids(count: int) -> str:
    return str(count) if count <= MOST_PIDS else "unlimited"


def _per_standard_period(quota: int, period: int) -> int:
    return -(-quota * CPU_PERIOD // period)
