"""The options under `resources`: CPU, memory, pids and cgroup files. Disks are in block_io.py."""

from __future__ import annotations

from ociwrap import cgroups
from ociwrap.host import Unreadable
from ociwrap.spec.access import ensure
from ociwrap.steps.limits import RESOURCES
from ociwrap.steps.resource_options import DEFAULT, FIELDS, FORCE, Options
from ociwrap.units import spell_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


_NOT_LIMITS = ("cgroup-manager", "cgroupns", "oom-score-adj", "kernel-memory")
_OF_DISKS = ("blkio-weight-device", "device-")


def inject_resources(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    options = Options(spec, settings, host, decision)
    given = list(options.defaults | options.forced)
    try:
        if not options.is_update:
            from ociwrap.steps.cgroup_placement import place_cgroup

            if "kernel-memory" in options:
                options.ignore("kernel-memory", "the kernel and the runtimes no longer limit it")
            if not place_cgroup(options):
                if limits := [option for option in given if option not in _NOT_LIMITS]:
                    options.ignore(", ".join(limits), "the container has no cgroup manager")
                return
        _cgroup_files(options, DEFAULT, options.defaults.get("cgroup-conf", {}))
        _cpu(options)
        _memory(options)
        _plain(options, "pids-limit")
        _plain(options, "blkio-weight", "weight")
        if any(option.startswith(_OF_DISKS) for option in given):
            from ociwrap.steps.block_io import limit_disks

            limit_disks(options)
        _cgroup_files(options, FORCE, options.forced.get("cgroup-conf", {}))
    except Unreadable as error:
        decision.cannot_judge(RESOURCES, error)


def _plain(options: Options, option: str, feature: str = "") -> None:
    chosen = options.choose(option)
    if not chosen or (chosen[1] is False and not options.get(FIELDS[option][0])):
        return
    if feature and not options.supports(feature):
        options.ignore(option, f"this host's cgroup {_version(options)} has no such setting")
        return
    rule, value = chosen
    options.put(rule, FIELDS[option][0], value, f"set {option} to {str(value).lower()}")
    options.clear_unified(rule, option)


def _version(options: Options) -> str:
    return "v2" if cgroups.is_v2(options.host) else "v1"


def _cpu(options: Options) -> None:
    if chosen := options.choose("cpus"):
        rule, (quota, period) = chosen
        options.put_cpu(rule, quota, period, "set")
        options.clear_unified(rule, "cpus")
    for option in ("cpu-shares", "cpuset-cpus", "cpuset-mems"):
        _plain(options, option)

    realtime = [option for option in ("cpu-rt-runtime", "cpu-rt-period") if options.choose(option)]
    if realtime and not options.supports("realtime"):
        options.reject(realtime[0], "needs cgroup v1 with real-time group scheduling; remove it")
    elif realtime:
        for option in realtime:
            _plain(options, option)
        period = options.get("cpu.realtimePeriod") or 0
        if 0 < period < (options.get("cpu.realtimeRuntime") or 0):
            options.reject(realtime[0], "makes the real-time runtime exceed its period; set both")


def _memory(options: Options) -> None:
    swap = options.choose("memory-swap")
    if chosen := options.choose("memory"):
        rule, limit = chosen
        is_new = options.get("memory.limit") != limit
        options.put_memory(rule, limit, f"set memory to {spell_size(limit)}")
        options.clear_unified(rule, "memory")
        may_add_swap = is_new and not (options.in_pod or options.is_update or swap)
        if may_add_swap and not options.is_stated("memory-swap") and options.supports("swap"):
            options.put_swap(rule, 2 * limit)
    limit = max(options.get("memory.limit") or 0, 0)
    ceiling = options.decision.settings["ceilings.memory"]
    if swap and not limit and ceiling and not options.is_update:  # swap counts from the limit
        from ociwrap.steps.ceilings import bound_memory

        bound_memory(options, ceiling)
        limit = max(options.get("memory.limit") or 0, 0)
    if swap:
        _swap(options, *swap, limit)
    if chosen := options.choose("memory-reservation"):
        rule, wanted = chosen[0], min(chosen[1], limit or chosen[1])
        message = f"set memory-reservation to {spell_size(wanted)}"
        options.put(rule, "memory.reservation", wanted, message)
        options.clear_unified(rule, "memory-reservation")
    _plain(options, "memory-swappiness", "swappiness")
    _plain(options, "oom-kill-disable", "oom-control")
    is_disabled = options.choose("oom-kill-disable") and options.get("memory.disableOOMKiller")
    if is_disabled and not (limit or options.is_update or ceiling):
        message = "the OOM killer is off with no memory limit, which can hang the host; set memory"
        options.decision.warn("resources.unbounded", f"{RESOURCES}.memory", message)


def _swap(options: Options, rule: str, total: int, limit: int) -> None:
    total = max(total, limit) if total > 0 else total
    if options.in_pod:
        allowed = options.get("memory.swap") or limit
        if allowed >= 0 and not 0 < total <= allowed:
            options.ignore("memory-swap", "a pod gets no more swap than the kubelet gave it")
            total = allowed
        if not limit:
            return
    if total > 0 and not limit and not options.is_update:
        options.reject("memory-swap", "needs a memory limit, and there is none; set memory too")
    elif not options.supports("swap"):
        options.ignore("memory-swap", "this host does not account for swap")
    else:
        options.put_swap(rule, total)
        if not (options.in_pod and options.unified.get("memory.swap.max") == "0"):
            options.clear_unified(rule, "memory-swap")


def _cgroup_files(options: Options, rule: str, wanted: dict[str, str]) -> None:
    """Forced ones go into every update: runc forgets them, and writes the fields again."""
    if wanted and not cgroups.is_v2(options.host):
        options.reject("cgroup-conf", "needs cgroup v2, and this host has v1; remove it")
        return
    for name, value in wanted.items():
        stated = options.unified.get(name)
        same = [option for option, (_, *files) in FIELDS.items() if name in files]
        is_covered = any(options.is_stated(option) or option in options.forced for option in same)
        if stated == value or (rule == DEFAULT and (stated is not None or is_covered)):
            continue
        if options.in_pod and name == "memory.swap.max" and value.strip() != "0":
            options.ignore(name, "a pod gets no more swap than the kubelet gave it")
            continue
        ensure(options.spec, f"{RESOURCES}.unified", {})[name] = value
        options.decision.edit(rule, f"{RESOURCES}.unified", f"set {name} to {value}")
