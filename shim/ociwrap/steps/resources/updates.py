"""What only an `update` needs, since it gives some limits and leaves others as they are."""

from ociwrap.base.units import CPU_PERIOD
from ociwrap.decision.case import Case
from ociwrap.decision.limits import Limits
from ociwrap.decision.resource_options import CPU_LIMIT, DEFAULT, FORCE
from ociwrap.oci.access import lookup
from ociwrap.policy.select import resource_options


def complete_cpu_limit(case: Case) -> None:
    """Spell out a quota or period that is left out, where the policy bounds the CPU.

    Either one alone makes a new limit, and crun even lifts the old one.
    """
    tables = [resource_options(case.settings, table) for table in (DEFAULT, FORCE)]
    is_set = any(table.get(option) for table in tables for option in CPU_LIMIT)
    cpu = lookup(case.spec, "linux.resources.cpu") or {}
    ceiling, at_create = case.settings["ceilings.cpus"], case.asked.outline.get("cpu") or {}
    if (is_set or ceiling) and bool(cpu.get("quota")) != bool(cpu.get("period")):
        in_force = case.host.limits_in_force()
        quota = cpu.get("quota") or in_force.get("quota") or at_create.get("quota") or -1
        period = (
            cpu.get("period") or in_force.get("period") or at_create.get("period") or CPU_PERIOD
        )
        if quota > 0 or ceiling:
            Limits(case).put_cpu("resources.cpu-pair", quota, period, "spelled out")


def follow_with_swap(case: Case) -> None:
    """Move the swap that the policy added along with a new memory limit.

    The engine knows nothing of that swap, and cgroup v1 refuses a limit above it.
    """
    limits, (at_create, total) = Limits(case), case.asked.outline["added_swap"] or [0, 0]
    limit = limits.get("memory.limit") or 0
    is_settled = limits.get("memory.swap") or case.settings["force.resources.memory-swap"]
    if limit and not is_settled and limit != case.host.limits_in_force().get("memory", at_create):
        allowance = limit if total == 2 * at_create else total - at_create
        limits.put_swap("resources.swap", limit + allowance if limit > 0 else -1)
