"""Defaults and forced values of the process."""

from __future__ import annotations

from ociwrap.policy.select import resource_options
from ociwrap.spec.access import assign, ensure, environment, items, lookup, set_variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

UNLIMITED = (1 << 64) - 1
_LEAST_ROOTLESS_SCORE = 100


def inject_env(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    """Messages name variables, never their values, because they reach logs."""
    if spec.get("process") is None:
        return
    present = environment(spec)
    for name, value in settings["defaults.env"].items():
        if name not in present and name not in settings["force.env"]:
            ensure(spec, "process.env", []).append(f"{name}={value}")
            decision.edit("defaults.env", "process.env", f"set {name}")
    for name, value in settings["force.env"].items():
        if set_variable(spec, name, value):
            verb = "replaced" if name in present else "set"
            decision.edit("force.env", "process.env", f"{verb} {name}")


def inject_rlimits(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    if spec.get("process") is None:
        return
    for name, (soft, hard) in (settings["defaults.rlimits"] | settings["force.rlimits"]).items():
        is_forced = name in settings["force.rlimits"]
        rule = "force.rlimits" if is_forced else "defaults.rlimits"
        kind = f"RLIMIT_{name.upper()}"
        message = f"set {name} to {_spell(soft)}" + (f":{_spell(hard)}" if soft != hard else "")
        limits = ensure(spec, "process.rlimits", [])
        if not any(limit["type"] == kind for limit in limits):
            limits.append({"type": kind, "hard": hard, "soft": soft})
            decision.edit(rule, "process.rlimits", message)
        for index, limit in enumerate(limits if is_forced else ()):
            if limit["type"] == kind and (limit.get("soft"), limit.get("hard")) != (soft, hard):
                limit.update(hard=hard, soft=soft)
                decision.edit(rule, f"process.rlimits[{index}]", message)


def _spell(limit: int) -> str:
    return "unlimited" if limit == UNLIMITED else str(limit)


def carry_device_edits(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    """At `exec`: what CDI files added to the container's own process."""
    carried = decision.made_with["carried"]
    for name, value in carried.get("env", {}).items():
        if set_variable(spec, name, value):
            decision.edit("cdi.device", "process", f"set {name}")
    _add_gids(spec, "cdi.device", list(dict.fromkeys(carried.get("gids", ()))), decision)


def add_groups(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    _add_gids(spec, "force.additional-gids", settings["force.additional-gids"], decision)
    _add_gids(spec, "defaults.additional-gids", settings["defaults.additional-gids"], decision)


def _add_gids(spec: Json, rule: str, gids: list[int], decision: Decision) -> None:
    # To crun, an exec with no user is the container's user. Giving it one would make it root.
    if lookup(spec, "process.user" if decision.verb == "exec" else "process") is None:
        return
    field = "process.user.additionalGids"
    if added := [gid for gid in gids if gid not in items(spec, field)]:
        ensure(spec, field, []).extend(added)
        decision.edit(rule, field, f"added the groups {', '.join(map(str, added))}")


def adjust_oom_score(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    from ociwrap.cgroups import is_rootless

    field = "process.oomScoreAdj"
    stated = lookup(spec, field)
    table = "force" if "oom-score-adj" in resource_options(settings, "force") else "defaults"
    score = resource_options(settings, table)["oom-score-adj"]
    if spec.get("process") is None or (table == "defaults" and stated is not None):
        return
    if score < _LEAST_ROOTLESS_SCORE and is_rootless(spec, host):
        message = f"oom-score-adj is raised to {_LEAST_ROOTLESS_SCORE}, the least without root"
        decision.warn("resources.ignored", field, message)
        score = _LEAST_ROOTLESS_SCORE
    if stated != score:
        assign(spec, field, score)
        decision.edit(f"{table}.resources", field, f"set oom-score-adj to {score}")
