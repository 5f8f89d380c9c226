"""Whether the node takes what the chart offers: a revision, and with it the agent's release.

The two go together, since either may refuse pods that run without the other. The checks are made
here, and not only by the chart, since a rendered chart can look nothing up.
"""

from dataclasses import replace

from ociwrap.base.errors import summarise
from ociwrap.fleet.actions import Action, Remember, TryRevision, WritePolicy
from ociwrap.fleet.decision import program
from ociwrap.fleet.decision.plan import Plan, Situation
from ociwrap.fleet.observed import Engine, Outcome, Trial
from ociwrap.fleet.options import POLICY
from ociwrap.fleet.store import RENDERED, Revision
from ociwrap.fleet.trial import Coverage, Survey

_SHOWN = 3
_MOST_REVISIONS = 50
_NO_LABELS = "namespace.unknown"


def roll_out(now: Situation, engine: Engine) -> Plan | None:
    """Try the offered revision if it is new to the node, and activate it if nothing is wrong."""
    offered = _offered(now)
    if not offered or _forgets_policy(now, offered):
        return None
    if _is_in_force(now, offered):
        return _note_number(now, offered)
    trying = _trying(now, engine, offered)
    timers = now.wanted.timers
    outcome = now.last_try(trying, timers.costly_recheck)
    # Pods that did not start, perhaps for a hook that hangs, are not tried again as soon.
    has_failed_to_start = outcome and outcome.trial and outcome.trial.start_failure
    if not has_failed_to_start:
        outcome = now.last_try(trying, timers.recheck)
    if outcome and _objection(now, offered, outcome):
        return None
    # A trial that was passed in an earlier round says nothing of the pods that have started since.
    return _activate(now, offered) if outcome and outcome.is_of_this_round else now.do(trying)


def rejection(now: Situation) -> str | None:
    """Say why the node does not have what the ConfigMap holds, if that is anyone's fault."""
    offered = _offered(now)
    if not offered or _is_in_force(now, offered):
        return _fault_of_config_map(now)
    cause, last = None, now.seen.outcomes.get(TryRevision)
    if _forgets_policy(now, offered):
        cause = "no policy is given, so the built-in default would replace yours; set policy"
    elif last:
        cause = _objection(now, offered, last)
    what = "release" if program.is_held_back(now) else "policy"
    return f"the new {what} is not activated: {cause}" if cause else None


def is_complete(now: Situation) -> bool:
    """Whether the node has all that the chart gave this pod to activate."""
    options, active = now.wanted.options, now.remembered.revision
    if not active or program.is_held_back(now):
        return False
    return active.digest == options.revision and active.is_default == options.default


def _offered(now: Situation) -> Revision | None:
    """Find the one revision that this pod may activate. The ConfigMap may hold a later one."""
    options, active, config_map = now.wanted.options, now.remembered.revision, now.seen.config_map
    if not config_map or POLICY not in config_map.files:
        return None
    found = Revision(config_map.files, options.default, config_map.number)
    if found.digest == options.revision:
        return found
    if active and active.digest == options.revision:  # as until a rollout reaches this pod
        return replace(active, is_default=options.default)
    return None


def _fault_of_config_map(now: Situation) -> str | None:
    config_map = now.seen.config_map
    if not config_map:
        return "the ConfigMap cannot be read"
    if POLICY not in config_map.files:
        return f"the ConfigMap has no {POLICY}; put it back"
    if Revision(config_map.files, False).digest not in (
        config_map.digest,
        now.wanted.options.revision,
    ):
        remedy = "undo that, or give the chart that policy, and each added key in its value files"
        return f"the ConfigMap was edited by hand, which is ignored; {remedy}"
    return None if _offered(now) else "the ConfigMap does not hold this pod's revision yet"


def _is_in_force(now: Situation, offered: Revision) -> bool:
    active = now.remembered.revision
    if not active or program.is_held_back(now):
        return False
    return active.files == offered.files and active.is_default == offered.is_default


def _forgets_policy(now: Situation, offered: Revision) -> bool:
    """Values that leave the policy out would pass any trial, with the built-in one."""
    active = now.remembered.revision
    if now.wanted.is_policy_given or not active or _is_rollback(now, offered):
        return False
    return active.files[POLICY] != offered.files[POLICY]


def _is_rollback(now: Situation, offered: Revision) -> bool:
    """Only `helm rollback` offers again the very number that the node has had."""
    active = now.remembered.revision
    is_earlier = active is not None and RENDERED < offered.number < active.number
    return is_earlier and _mark_of(now, offered) in now.remembered.history


def _mark_of(now: Situation, revision: Revision) -> str:
    whom = "default" if revision.is_default else "class"
    return f"{revision.number} {revision.digest} {whom} {now.wanted.release}"


def _trying(now: Situation, engine: Engine, offered: Revision) -> TryRevision:
    new_program = now.wanted.own_copy if program.is_held_back(now) else None
    return TryRevision(offered, new_program, _surveys(now, engine, offered), engine.files)


def _surveys(now: Situation, engine: Engine, offered: Revision) -> list[Survey]:
    """A first install looks at no pod, or a tenant could keep the node from ever enforcing."""
    options, active = now.wanted.options, now.remembered.revision
    if not active or _is_rollback(now, offered):
        return []

    def covered(handler: str, is_to_be_default: bool = False) -> Coverage:
        is_default = is_to_be_default or engine.loaded.default == handler
        return Coverage(handler, is_default, now.wanted.namespace, options.accept_refusals_in)

    after = covered(options.handler, offered.is_default)
    surveys = [Survey(options.policy_file, after, covered(options.handler, active.is_default))]
    if program.is_held_back(now):  # other handlers that call the program would get it too
        others = {name: path for name, path in engine.sharing.items() if name != options.handler}
        surveys += [Survey(path, covered(name), covered(name)) for name, path in others.items()]
    return surveys


def _objection(now: Situation, offered: Revision, outcome: Outcome) -> str | None:
    if not (trial := outcome.trial):
        return outcome.failure
    active, policy = now.remembered.revision, trial.policy
    is_new = not active or (active.files != offered.files and not _is_rollback(now, offered))
    if is_new and policy.get("useless"):
        return summarise(policy["useless"], _SHOWN, "; ")
    if policy["faults"]:
        faults = summarise(policy["faults"], _SHOWN, "; ")
        if f"{now.wanted.options.files_directory}/" in faults:
            return f"{faults} (the chart's value files fills that directory)"
        return faults
    # Like a fault, this stops even a rollback, and files that are in force already.
    if trial.start_failure:
        return trial.start_failure
    if not (pods := _newly_refused(trial)):
        return None
    becomes_default = offered.is_default and not (active and active.is_default)
    who = "as the default, it" if becomes_default else "it"
    remedy = "give them rules, or list their namespaces in acceptRefusalsIn"
    if any(_NO_LABELS in found for one in trial.refusals for found in one.after.values()):
        remedy = "their namespaces must exist, and the agent's log says if it cannot read them"
    elif program.is_held_back(now):
        command = f"{now.wanted.own_copy} spec --check --live --suggest"
        remedy += f"; on the node, '{command}' writes the rules"
    return f"{who} would refuse running pods: {summarise(pods, _SHOWN)}; {remedy}"


def _newly_refused(trial: Trial) -> list[str]:
    """Name each pod that is admitted now and would not be, with the rule ids."""
    rule_ids: dict[str, set[str]] = {}
    for refusals in trial.refusals:
        # Without its namespace's labels, it is not known what the policy in force makes of a pod.
        before = refusals.before.items()
        refused_already = {one.full_name for one, found in before if _NO_LABELS not in found}
        for container, found in refusals.after.items():
            if container.full_name not in refused_already:
                rule_ids.setdefault(container.full_name, set()).update(found)
    return [f"{pod} ({', '.join(sorted(rule_ids[pod]))})" for pod in sorted(rule_ids)]


def _activate(now: Situation, offered: Revision) -> Plan:
    active = now.remembered.revision
    actions: list[Action] = []
    after = _with_revision(now, offered)
    if program.is_held_back(now):  # first, since the policy may have its new keys
        actions.append(program.installing(now))
        if failure := now.failure_of(actions[0]):
            return now.say("broken-program", failure)
        after = program.with_own_release(after)
    # A default that no chart asked for was set by hand, and is not the chart's to take away.
    if active and active.number and active.is_default and not offered.is_default:
        after = after.remembering(gives_up_default=True)
    obsolete = sorted(active.files.keys() - offered.files.keys()) if active else []
    # It is stored before it is written, so that the next agent would finish this, and not undo it.
    return after.do(*actions, Remember(after.remembered), WritePolicy(offered.files, obsolete))


def _note_number(now: Situation, offered: Revision) -> Plan | None:
    """An earlier number is left for the pod that follows, which knows a rollback by it."""
    active, noted = now.remembered.revision, _with_revision(now, offered)
    if noted.remembered == now.remembered or (active and offered.number < active.number):
        return None
    return noted.do()


def _with_revision(now: Situation, revision: Revision) -> Situation:
    history, mark = now.remembered.history, _mark_of(now, revision)
    if mark not in history:
        history = (*history[-_MOST_REVISIONS:], mark)
    return now.remembering(revision=revision, history=history)
