"""Defaults and forced values of the process."""

from __future__ import annotations

from ociwrap.oci.access import assign, ensure, environment, items, lookup, set_variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.decision.case import Case
    from ociwrap.decision.types import RuleId

UNLIMITED = (1 << 64) - 1
_LEAST_ROOTLESS_SCORE = 100


def inject_env(case: Case) -> None:
    """Set the policy's variables. Messages reach logs, so they never hold a value."""
    if case.spec.get("process") is None:
        return
    present = environment(case.spec)
    for name, value in case.settings["defaults.env"].items():
        if name in case.settings["force.env"]:
            continue
        if case.manifest:
            case.manifest.needed_variables.append(name)
        if name not in present:
            ensure(case.spec, "process.env", []).append(f"{name}={value}")
            case.edit("defaults.env", "process.env", f"set {name}")
    for name, value in case.settings["force.env"].items():
        if set_variable(case.spec, name, value):
            verb = "replaced" if name in present else "set"
            case.edit("force.env", "process.env", f"{verb} {name}")


def inject_rlimits(case: Case) -> None:
    """Set the policy's rlimits."""
    if case.spec.get("process") is None:
        return
    forced = case.settings["force.rlimits"]
    for name, (soft, hard) in (case.settings["defaults.rlimits"] | forced).items():
        is_forced = name in forced
        rule_id: RuleId = "force.rlimits" if is_forced else "defaults.rlimits"
        kind = f"RLIMIT_{name.upper()}"
        message = f"set {name} to {_spell(soft)}" + (f":{_spell(hard)}" if soft != hard else "")
        limits = ensure(case.spec, "process.rlimits", [])
        if not any(limit["type"] == kind for limit in limits):
            limits.append({"type": kind, "hard": hard, "soft": soft})
            case.edit(rule_id, "process.rlimits", message)
        for index, limit in enumerate(limits if is_forced else ()):
            if limit["type"] == kind and (limit.get("soft"), limit.get("hard")) != (soft, hard):
                limit.update({"hard": hard, "soft": soft})
                case.edit(rule_id, f"process.rlimits[{index}]", message)


def _spell(limit: int) -> str:
    return "unlimited" if limit == UNLIMITED else str(limit)


def add_groups(case: Case) -> None:
    """Add the policy's groups to the process's."""
    add_gids(case, "force.additional-gids", case.settings["force.additional-gids"])
    add_gids(case, "defaults.additional-gids", case.settings["defaults.additional-gids"])


def add_gids(case: Case, rule_id: RuleId, gids: list[int]) -> None:
    # To crun, an exec with no user is the container's user. Giving it one would make it root.
    process = case.spec.get("process")
    if process is None or (case.asked.verb == "exec" and process.get("user") is None):
        return
    field: Final = "process.user.additionalGids"
    if added := [gid for gid in gids if gid not in items(case.spec, field)]:
        ensure(case.spec, field, []).extend(added)
        case.edit(rule_id, field, f"added the groups {', '.join(map(str, added))}")


def adjust_oom_score(case: Case) -> None:
    """Set the process's OOM score, which without root cannot be low."""
    field: Final = "process.oomScoreAdj"
    stated, forced = lookup(case.spec, field), case.settings["force.resources.oom-score-adj"]
    default = case.settings["defaults.resources.oom-score-adj"] if stated is None else None
    score = default if forced is None else forced
    if score is None or case.spec.get("process") is None:
        return
    if score < _LEAST_ROOTLESS_SCORE and case.is_rootless():
        message = f"oom-score-adj is raised to {_LEAST_ROOTLESS_SCORE}, the least without root"
        case.warn("resources.ignored", field, message)
        score = _LEAST_ROOTLESS_SCORE
    if stated != score:
        assign(case.spec, field, score)
        rule_id: RuleId = "defaults.resources" if forced is None else "force.resources"
        case.edit(rule_id, field, f"set oom-score-adj to {score}")
