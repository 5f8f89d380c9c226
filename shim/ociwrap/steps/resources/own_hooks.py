"""Injects the hooks of ociwrap_hooks, for what no field of the spec can say."""

from __future__ import annotations

from ociwrap.base.lean import dump_json
from ociwrap.decision.host_namespaces import shares_with_host
from ociwrap.host import cgroups
from ociwrap.host.host import Unreadable
from ociwrap.oci.access import ensure, items, lookup, namespace
from ociwrap.policy.select import table_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.base.types import Json
    from ociwrap.decision.case import Case
    from ociwrap.decision.types import OwnHook, RuleId

# The runtime has made the cgroup and the namespaces by then, and the workload has not started.
_STAGE: Final = "hooks.createRuntime"
_TIMEOUT_SECONDS = 60
_V2_ONLY = ("memory-high", "memory-min", "memory-oom-group")


def add_cgroup_hook(case: Case) -> None:
    """Add the hook that writes [cgroup], without the options that this host lacks."""
    options = table_of(case.settings, "cgroup")
    try:
        has_cgroup = cgroups.manager(case.spec, case.host) != "none"
        is_v2 = cgroups.is_v2(case.host)
    except Unreadable as error:
        case.cannot_judge("linux.resources", error)
        return
    for option in [name for name in options if not has_cgroup or (name in _V2_ONLY and not is_v2)]:
        cause = "cgroup v1 has no such setting" if has_cgroup else "there is no cgroup manager"
        case.warn("cgroup.ignored", "linux.resources", f"{option} is not applied: {cause}")
        del options[option]
    quota = lookup(case.spec, "linux.resources.cpu.quota") or 0
    if 0 < quota < options.get("cpu-burst", 0):  # the kernel refuses more
        options["cpu-burst"] = quota
    if options.get("cpu-idle"):
        _drop_shares(case)
    if options:
        _inject(case, "cgroup", options)


def keep_cgroup_values(case: Case) -> None:
    """Fit an update to the hook's values, beside which the kernel would refuse it."""
    options = case.asked.outline["hooks"]["cgroup"]
    if options.get("cpu-idle"):
        _drop_shares(case)
    quota = lookup(case.spec, "linux.resources.cpu.quota") or 0
    if not (quota > 0 and options.get("cpu-burst")):
        return
    if quota < case.host.limits_in_force().get("burst", int(options["cpu-burst"])):
        work = "lower cpu-burst to the quota", lambda: case.host.set_cpu_burst(quota)
        case.effect("cgroup.hook", "linux.resources.cpu", "lowered cpu-burst to the quota", work)


def _drop_shares(case: Case) -> None:
    cpu = lookup(case.spec, "linux.resources.cpu") or {}
    if cpu.get("shares"):
        del cpu["shares"]
        message = "removed, since an idle cgroup takes no weight"
        case.edit("cgroup.hook", "linux.resources.cpu.shares", message)


def add_network_hook(case: Case) -> None:
    """Add the hook that applies [network], where the namespace is the container's own."""
    found, subject = namespace(case.spec, "network"), case.subject
    joined = (found[1].get("path") or "") if found and not subject.is_sandbox else ""
    if not subject.has_judged_sandbox:  # which has set the pod's up
        with case.reading("linux.namespaces"):
            if shares_with_host(case.spec, case.host, "network") or joined.startswith("/proc/"):
                cause = "the network namespace is not the container's own"
                message = f"[network] is not applied: {cause}"
                case.warn("network.skipped", "linux.namespaces", message)
                return
        _inject(case, "network", table_of(case.settings, "network"))
    if "CAP_NET_ADMIN" in items(case.spec, "process.capabilities.bounding"):
        message = "with CAP_NET_ADMIN the container can undo [network]; drop it"
        case.warn("network.undoable", "process.capabilities", message)


def _inject(case: Case, name: OwnHook, options: Json) -> None:
    hook = case.host.own_hook([name, dump_json(options)])
    hook["timeout"] = _TIMEOUT_SECONDS
    case.plan.own_hooks[name] = options
    if hook not in items(case.spec, _STAGE):
        ensure(case.spec, _STAGE, []).append(hook)
        rule_id: RuleId = "cgroup.hook" if name == "cgroup" else "network.hook"
        case.edit(rule_id, _STAGE, f"added a hook that sets {', '.join(options)}")
