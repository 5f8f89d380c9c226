"""Injects the hooks of ociwrap_hooks, for what no field of the spec can say."""

from __future__ import annotations

import sys

from ociwrap import cgroups
from ociwrap.call import variable
from ociwrap.host import Unreadable
from ociwrap.lean import STANDARD_PATH, absolute_path, dump_json
from ociwrap.spec.access import ensure, items, lookup, namespace
from ociwrap.steps.namespaces import shares_with_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

# The runtime has made the cgroup and the namespaces by then, and the workload has not started.
_STAGE = "hooks.createRuntime"
_TIMEOUT_SECONDS = 60
_V2_ONLY = ("memory-high", "memory-min", "memory-oom-group")


def add_cgroup_hook(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    options = _options(settings, "cgroup")
    try:
        has_cgroup, is_v2 = cgroups.manager(spec, host) != "none", cgroups.is_v2(host)
    except Unreadable as error:
        decision.cannot_judge("linux.resources", error)
        return
    for option in [name for name in options if not has_cgroup or (name in _V2_ONLY and not is_v2)]:
        cause = "cgroup v1 has no such setting" if has_cgroup else "there is no cgroup manager"
        decision.warn("cgroup.ignored", "linux.resources", f"{option} is not applied: {cause}")
        del options[option]
    quota = lookup(spec, "linux.resources.cpu.quota") or 0
    if 0 < quota < options.get("cpu-burst", 0):  # the kernel refuses more
        options["cpu-burst"] = quota
    if options.get("cpu-idle"):
        _drop_shares(spec, decision)
    if options:
        _inject("cgroup", options, host, decision)


def keep_cgroup_values(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    """At `update`: the kernel would refuse the new values beside the hook's."""
    options = decision.made_with["hooks"]["cgroup"]
    if options.get("cpu-idle"):
        _drop_shares(spec, decision)
    quota = lookup(spec, "linux.resources.cpu.quota") or 0
    if 0 < quota < options.get("cpu-burst", 0):

        def lower() -> None:
            from ociwrap.live.container import Node
            from ociwrap.live.limit_files import hook_limits

            cgroup = Node().find(host.container_id).cgroup
            cgroup.write([limit[1:] for limit in hook_limits({"cpu-burst": quota}, cgroup.is_v2)])

        decision.effect(
            "cgroup.hook", "linux.resources.cpu", "lowered cpu-burst to the quota", lower
        )


def _drop_shares(spec: Json, decision: Decision) -> None:
    cpu = lookup(spec, "linux.resources.cpu") or {}
    if cpu.get("shares"):
        del cpu["shares"]
        message = "removed, since an idle cgroup takes no weight"
        decision.edit("cgroup.hook", "linux.resources.cpu.shares", message)


def add_network_hook(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    found, subject = namespace(spec, "network"), decision.subject
    joins_a_process = bool(found and (found[1].get("path") or "").startswith("/proc/"))
    if not (subject.namespace and not subject.is_sandbox):  # a pod's is set up with its sandbox
        try:
            if shares_with_host(spec, host, "network") or (
                joins_a_process and not subject.is_sandbox
            ):
                message = (
                    "[network] is not applied: the network namespace is not the container's own"
                )
                decision.warn("network.skipped", "linux.namespaces", message)
                return
        except Unreadable as error:
            decision.cannot_judge("linux.namespaces", error)
        _inject("network", _options(settings, "network"), host, decision)
    if "CAP_NET_ADMIN" in items(spec, "process.capabilities.bounding"):
        message = "with CAP_NET_ADMIN the container can undo [network]; drop it"
        decision.warn("network.undoable", "process.capabilities", message)


def _options(settings: Any, table: str) -> Json:
    return {
        key.removeprefix(f"{table}."): value
        for key, value in settings.items()
        if key.startswith(f"{table}.") and value not in (None, [])
    }


def _inject(name: str, options: Json, host: Host, decision: Decision) -> None:
    scripts = (variable("OCIWRAP_LAUNCHER") or sys.executable).rpartition("/")[0]
    command = [sys.executable, "-I", "-S", "-Xutf8", f"{scripts}/_ociwrap_python"]
    # With these it finds the container's record, the audit log and the engine's log.
    passed = {key: variable(key) for key in ("OCIWRAP_STATE_DIR", "OCIWRAP_RECORDS")}
    passed |= {
        "OCIWRAP_LOG": host.flags.get("log"),
        "OCIWRAP_LOG_FORMAT": host.flags.get("log-format"),
    }
    passed["OCIWRAP_LOG"] = passed["OCIWRAP_LOG"] and absolute_path(passed["OCIWRAP_LOG"])
    hook = {
        "path": sys.executable,
        "args": [*command, "hook", name, dump_json(options)],
        "env": [f"PATH={STANDARD_PATH}", "LC_ALL=C", *(f"{k}={v}" for k, v in passed.items() if v)],
        "timeout": _TIMEOUT_SECONDS,
    }
    decision.hooks[name] = options
    if hook not in items(decision.spec, _STAGE):
        ensure(decision.spec, _STAGE, []).append(hook)
        decision.edit(f"{name}.hook", _STAGE, f"added a hook that sets {', '.join(options)}")
