"""The operator's own annotations, sysctls and hooks."""

from __future__ import annotations

from ociwrap.decision.host_namespaces import shares_with_host
from ociwrap.decision.pod_sysctls import UNSEEN, unjudged_pod_sysctls
from ociwrap.linux import sysctls
from ociwrap.oci.access import deep_copy, ensure, hooks_at, lookup, namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.decision.case import Case
    from ociwrap.decision.types import RuleId
    from ociwrap.oci.types import Hook, NamespaceKind


_HOOK_KEYS: Final = ("defaults.hooks", "force.hooks")


def inject_annotations(case: Case) -> None:
    """Set the policy's annotations."""
    forced = case.settings["force.annotations"]
    for name, value in (case.settings["defaults.annotations"] | forced).items():
        stated = (case.spec.get("annotations") or {}).get(name)
        if stated is None or (name in forced and stated != value):
            ensure(case.spec, "annotations", {})[name] = value
            rule_id: RuleId = "force.annotations" if name in forced else "defaults.annotations"
            case.edit(rule_id, "annotations", f"set {name}")


def inject_sysctls(case: Case) -> None:
    """Set the policy's sysctls, except in a namespace that is the host's."""
    field: Final = "linux.sysctl"
    forced = case.settings["force.sysctls"]
    for name, value in (case.settings["defaults.sysctls"] | forced).items():
        kind = sysctls.namespace_of(name)
        assert kind  # the policy takes no other sysctl
        present = lookup(case.spec, field) or {}
        stated = {key: text for key, text in present.items() if sysctls.dotted(key) == name}
        if name not in forced and (stated or _is_left_to_the_pod(case, kind, name)):
            continue
        with case.reading("linux.namespaces"):
            if shares_with_host(case.spec, case.host, kind):
                message = f"left {name} alone: the container shares the host's {kind} namespace"
                case.warn("sysctls.skipped", field, message)
                continue
        if set(stated.values()) != {value}:
            ensure(case.spec, field, {}).update(dict.fromkeys(stated or [name], value))
            rule_id: RuleId = "force.sysctls" if name in forced else "defaults.sysctls"
            case.edit(rule_id, field, f"set {name} to {value}")


def _is_left_to_the_pod(case: Case, kind: NamespaceKind, name: str) -> bool:
    """Whether a default is left to the sandbox, whose bundle alone shows the pod's sysctls."""
    found = namespace(case.spec, kind)
    if not (found and found[1].get("path")):
        return False
    if (of_pod := unjudged_pod_sysctls(case)) is None:
        message = f"the default for {name} is not applied: {UNSEEN}; force.sysctls needs none"
        case.warn("engine.unsupported", "linux.sysctl", message)
        return True
    return case.subject.has_judged_sandbox or name in map(sysctls.dotted, of_pod)


def inject_hooks(case: Case) -> None:
    """Add the policy's hooks. A forced one replaces the bundle's of the same stage and path."""
    given = deep_copy(case.spec.get("hooks") or {})
    for key in _HOOK_KEYS:
        for entry in case.settings[key]:
            program, stage, path = entry["path"], entry["stage"], f"hooks.{entry['stage']}"
            hook: Hook = {"path": program, "args": list(entry["args"]), "env": list(entry["env"])}
            hook["timeout"] = entry["timeout"]
            rivals = [other for other in given.get(stage) or () if other.get("path") == program]
            is_there = hook in ((case.spec.get("hooks") or {}).get(stage) or ())
            if is_there or (rivals and key == "defaults.hooks"):
                continue
            # The runtime looks for this stage's program inside the container.
            if stage == "startContainer" or _is_on_host(case, program):
                hooks = hooks_at(case.spec, stage)
                hooks[:] = [*(other for other in hooks if other not in rivals), hook]
                case.edit(key, path, f"{'replaced' if rivals else 'added'} {program}")
            elif not entry["optional"]:
                message = f"the policy adds the hook {program}, which this host lacks; "
                case.refuse("hooks.missing", path, message + "install it, or mark it optional")


def _is_on_host(case: Case, program: str) -> bool:
    with case.reading("hooks"):
        return case.host.is_regular(program)
    return True
