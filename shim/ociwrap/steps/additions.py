"""The operator's own annotations, sysctls and hooks."""

from __future__ import annotations

from ociwrap import sysctls
from ociwrap.host import Unreadable
from ociwrap.spec.access import ensure, items, lookup, namespace
from ociwrap.spec.schema import HOOK_STAGES
from ociwrap.steps.namespaces import shares_with_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


def inject_annotations(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    forced = settings["force.annotations"]
    for name, value in (settings["defaults.annotations"] | forced).items():
        stated = (spec.get("annotations") or {}).get(name)
        if stated is None or (name in forced and stated != value):
            ensure(spec, "annotations", {})[name] = value
            rule = "force.annotations" if name in forced else "defaults.annotations"
            decision.edit(rule, "annotations", f"set {name}")


def inject_sysctls(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    forced, field = settings["force.sysctls"], "linux.sysctl"
    for name, value in (settings["defaults.sysctls"] | forced).items():
        kind = sysctls.namespace_of(name) or ""
        present = lookup(spec, field) or {}
        stated = {key: text for key, text in present.items() if sysctls.dotted(key) == name}
        if name not in forced and (stated or _joins_its_pod(spec, kind, decision)):
            continue
        try:
            if shares_with_host(spec, host, kind):
                message = f"left {name} alone: the container shares the host's {kind} namespace"
                decision.warn("sysctls.skipped", field, message)
                continue
        except Unreadable as error:
            decision.cannot_judge("linux.namespaces", error)
        if set(stated.values()) != {value}:
            ensure(spec, field, {}).update(dict.fromkeys(stated or [name], value))
            rule = "force.sysctls" if name in forced else "defaults.sysctls"
            decision.edit(rule, field, f"set {name} to {value}")


def _joins_its_pod(spec: Json, kind: str, decision: Decision) -> bool:
    """Only the sandbox's bundle shows the pod's own sysctls, so a default is decided there."""
    found, subject = namespace(spec, kind), decision.subject
    return bool(subject.namespace and not subject.is_sandbox and found and found[1].get("path"))


def inject_hooks(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    own = {stage: list(items(spec, f"hooks.{stage}")) for stage in HOOK_STAGES}
    for rule, entries in (
        ("defaults.hooks", settings["defaults.hooks"]),
        ("force.hooks", settings["force.hooks"]),
    ):
        for entry in entries:
            program, field = entry["path"], f"hooks.{entry['stage']}"
            hook = {
                "path": program,
                "args": list(entry["args"]),
                "env": list(entry["env"]),
                "timeout": entry["timeout"],
            }
            rivals = [other for other in own[entry["stage"]] if other.get("path") == program]
            if hook in items(spec, field) or (rivals and rule == "defaults.hooks"):
                continue
            # The runtime looks for this stage's program inside the container.
            if entry["stage"] == "startContainer" or _is_on_host(program, host, decision):
                hooks = ensure(spec, field, [])
                hooks[:] = [*(other for other in hooks if other not in rivals), hook]
                decision.edit(rule, field, f"{'replaced' if rivals else 'added'} {program}")
            elif not entry["optional"]:
                message = f"the policy adds the hook {program}, which this host lacks; "
                decision.refuse("hooks.missing", field, message + "install it, or mark it optional")


def _is_on_host(program: str, host: Host, decision: Decision) -> bool:
    try:
        return host.is_regular(program)
    except Unreadable as error:
        decision.cannot_judge("hooks", error)
        return True
