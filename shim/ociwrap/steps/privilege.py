"""The `privileged` gate. OCI has no such flag, so each trait that amounts to it is judged."""

from __future__ import annotations

from ociwrap import capabilities
from ociwrap.host import Unreadable
from ociwrap.lean import dump_json, is_within
from ociwrap.spec.access import bind_sources, is_bind, is_read_only, items
from ociwrap.steps.namespaces import is_in_host_user_namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

_RULE = "gates.privileged"
_OPEN_GATE = "gates.privileged = true"
_HOST_CAPABILITIES = ("SYS_ADMIN", "SYS_MODULE", "SYS_RAWIO")


def judge_privilege(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    if not is_in_host_user_namespace(spec, host, decision):
        return
    writable = _writable_kernel_mounts(spec, host, decision)
    process = spec.get("process")
    if process is not None:
        pin_capabilities(process, decision)
        held = capabilities.held_by(process).difference(settings["gates.allow-capabilities"])
        if names := [name for name in _HOST_CAPABILITIES if name in held]:
            decision.refuse(
                _RULE,
                "process.capabilities",
                f"privileged: has {', '.join('CAP_' + name for name in names)} on the host",
                _OPEN_GATE if writable else f"gates.allow-capabilities = {dump_json(names)}",
            )
    for mount, what in writable:
        message = f"privileged: mounts {what} writable at {mount['destination']}"
        decision.refuse(_RULE, decision.mount_path(mount), message, _OPEN_GATE)


def pin_capabilities(process: Json, decision: Decision) -> None:
    """With no `capabilities`, runc 1.1 and crun grant none, and runc 1.4 grants them all."""
    if process.get("capabilities") is None and decision.verb == "create":
        process["capabilities"] = {}
        message = "set to none: when it is left out, newer runc grants every capability"
        decision.edit("capabilities.unset", "process.capabilities", message)


def _writable_kernel_mounts(spec: Json, host: Host, decision: Decision) -> list[tuple[Json, str]]:
    found = []
    for mount in items(spec, "mounts"):
        if is_read_only(mount):
            continue
        if not is_bind(mount):
            if mount.get("type") in ("sysfs", "cgroup", "cgroup2"):
                found.append((mount, mount["type"]))
            continue
        try:
            for source in bind_sources(mount, host.bundle):
                real = host.real_path(source)
                if real and (is_within(real, "/sys") or host.is_on_filesystem_of(real, "/sys")):
                    found.append((mount, f"the host's {real}"))
                    break
        except Unreadable as error:
            decision.cannot_judge(decision.mount_path(mount), error)
    return found
