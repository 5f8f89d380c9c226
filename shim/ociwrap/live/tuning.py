"""What `tune` is asked for, and writing it to one container's cgroup."""

from __future__ import annotations

from ociwrap.errors import Failure, shorten
from ociwrap.judge import run_steps
from ociwrap.live import limit_files
from ociwrap.policy import resource_values as options
from ociwrap.policy.values import BadValue, one_of, pair
from ociwrap.spec.access import assign, deep_copy, ensure, lookup
from ociwrap.step_order import TUNE_STEPS
from ociwrap.steps.block_io import DISK_FIELDS
from ociwrap.steps.resource_options import FIELDS
from ociwrap.units import CPU_PERIOD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.live.cgroup import Cgroup, WriteError
    from ociwrap.live.container import Container
    from ociwrap.live.limit_files import Limit
    from ociwrap.spec.access import Json

_KEYS = (*FIELDS, "cpu-quota", "cpu-period", *DISK_FIELDS, "cgroup-conf", *options.HOOK_OPTIONS)
_LIFTABLE = ("cpus", "cpu-quota", "memory", "memory-swap", "pids-limit")
# The kernel takes these or refuses them, so they need not be read back.
_NEVER_IGNORED = (*_LIFTABLE, "cpu-period", "cpu-shares")


class Tuning:
    def __init__(self, assignments: list[str], host: Host) -> None:
        if not assignments:
            raise Failure("tune needs something to set, such as memory=1g")
        self._host = host
        self._summary = shorten(" ".join(assignments))
        self._resources: Json = {}
        self._hook_options: Json = {}
        given: Json = {}
        for assignment in assignments:
            key, _, text = assignment.partition("=")
            try:
                self._read(one_of(key, _KEYS, "a limit that can be tuned"), text, given)
            except BadValue as fault:
                raise Failure(f'tune: "{shorten(assignment)}" {fault}') from None
        for _, cause in options.conflicts(given):
            raise Failure(f"tune: {cause}")

    def _read(self, key: str, text: str, given: Json) -> None:
        resources = self._resources
        if key in options.HOOK_OPTIONS:
            self._hook_options[key] = options.HOOK_OPTIONS[key](text)
        elif key == "cgroup-conf":
            ensure(resources, "unified", {}).update([options.cgroup_file(*pair(text))])
        elif key in DISK_FIELDS:
            path, amount = options.LIST_OPTIONS[key](text)
            disk = self._host.device(path)
            if not disk or disk.kind != "b":
                raise BadValue("names no disk of this host")
            field, member, _ = DISK_FIELDS[key]
            entry = {"major": disk.major, "minor": disk.minor, member: amount}
            ensure(resources, f"blockIO.{field}", []).append(entry)
        else:
            is_lifted = key in _LIFTABLE and text.lower() in options.NO_LIMIT
            value = given[key] = -1 if is_lifted else options.SINGLE_OPTIONS[key](text)
            if value == options.UNSET:
                raise BadValue('sets nothing; give an amount, or "unlimited"')
            if key == "cpus":
                assign(resources, "cpu.period", CPU_PERIOD)
            assign(resources, FIELDS[key][0] if key in FIELDS else key.replace("-", "."), value)

    def apply(self, container: Container, decision: Decision) -> list[str]:
        """Returns what failed. Nothing is written if the decision has a violation."""
        cgroup, resources = container.cgroup, deep_copy(self._resources)
        if "unified" in resources and not cgroup.is_v2:
            raise Failure("cgroup-conf needs cgroup v2, and this host has v1")
        _complete_cpu(resources, cgroup)
        decision.spec = {"linux": {"resources": resources}}
        run_steps(TUNE_STEPS, self._host, decision)
        grows = _complete_memory(resources, cgroup, decision)
        if decision.violations:
            return []

        made_with = (
            container.record.get("outline", {}).get("resources", {}) if container.record else {}
        )
        old_weights = bool(lookup(resources, "cpu.shares")) and limit_files.has_old_weights(
            made_with, cgroup
        )
        limits = limit_files.limits_of(resources, cgroup, old_weights)
        hook_options = _fit_burst(self._hook_options, resources, cgroup, decision)
        limits += limit_files.hook_limits(hook_options, cgroup.is_v2)
        if grows and not cgroup.is_v2:  # v1 keeps memory within memory and swap at each step
            limits.sort(key=lambda limit: limit[0] != "memory-swap")
        failures = _write(cgroup, limits)
        if scope := cgroup.of_unit:
            failures += _write(scope, [limit for limit in limits if limit[0] in _LIFTABLE])
        decision.edit("tune.set", "linux.resources", f"asked for {self._summary}")
        failed = {failure.file for failure in failures}
        limits = [limit for limit in limits if limit[0] not in _NEVER_IGNORED]
        for option, file, value in limit_files.standing(limits):
            if file not in failed and not limit_files.is_in_force(
                file, value, shown := cgroup.read(file)
            ):
                message = f"the kernel took {option} and shows {shown} in {file}, not {value}"
                decision.warn("cgroup.ignored", "linux.resources", message)
        return list(map(str, failures))


def _write(cgroup: Cgroup, limits: list[Limit]) -> list[WriteError]:
    """What the kernel refuses beside the old values may suit the new, so it is tried again."""
    failed = {failure.file for failure in cgroup.write([limit[1:] for limit in limits])}
    return cgroup.write([limit[1:] for limit in limits if limit[1] in failed]) if failed else []


def _complete_cpu(resources: Json, cgroup: Cgroup) -> None:
    """A quota means nothing without its period, so the other is read from the kernel."""
    cpu: Any = resources.get("cpu") or {}
    if ("quota" in cpu) != ("period" in cpu):
        names = ["cpu.max"] if cgroup.is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        words = " ".join(cgroup.read(name) or "" for name in names).split() or [
            "max",
            str(CPU_PERIOD),
        ]
        cpu.setdefault("quota", -1 if words[0] == "max" else int(words[0]))
        cpu.setdefault("period", int(words[1]))


def _fit_burst(hook_options: Json, resources: Json, cgroup: Cgroup, decision: Decision) -> Json:
    """The kernel refuses a burst above the quota, whichever of the two is written."""
    quota, burst = lookup(resources, "cpu.quota"), hook_options.get("cpu-burst")
    if burst and not quota:
        shown = (cgroup.read("cpu.max" if cgroup.is_v2 else "cpu.cfs_quota_us") or "max").split()[0]
        quota = -1 if shown == "max" else int(shown)
    elif quota and burst is None:
        burst = int(cgroup.read(limit_files.HOOK_FILES["cpu-burst"][cgroup.is_v2]) or 0)
    if not 0 < (quota or 0) < (burst or 0):
        return hook_options
    decision.edit("cgroup.hook", "linux.resources.cpu", "lowered cpu-burst to the quota")
    return hook_options | {"cpu-burst": quota}


def _complete_memory(resources: Json, cgroup: Cgroup, decision: Decision) -> bool:
    """Keeps the swap allowance unless it is given. Returns whether memory and swap grow."""
    memory = resources.get("memory") or {}
    if "limit" not in memory and "swap" not in memory:
        return False
    names = (
        ("memory.max", "memory.swap.max")
        if cgroup.is_v2
        else ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes")
    )
    limit, swap = (limit_files.amount(cgroup.read(name)) for name in names)
    allowance = swap if cgroup.is_v2 or swap < 0 else swap - limit
    new_limit, total = memory.get("limit", limit), memory.get("swap")
    if total is None:
        if allowance >= 0 and not cgroup.is_v2:
            total = memory["swap"] = new_limit + allowance if new_limit > 0 else -1
    elif total > 0 and not 0 < new_limit <= total:
        message = "memory-swap counts memory too, so it needs a memory limit that is no larger"
        decision.refuse("resources.invalid", "linux.resources.memory", message)
    elif decision.subject.namespace and allowance >= 0 and not 0 < total <= new_limit + allowance:
        message = "a pod gets no more swap than the kubelet gave it"
        decision.refuse("resources.invalid", "linux.resources.memory", message)
    else:
        memory["limit"] = new_limit
    return total is not None and swap >= 0 and (total < 0 or total > swap)
