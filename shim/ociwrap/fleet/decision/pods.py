"""The node's pods that are not as the policy in force would have them."""

from dataclasses import replace

from ociwrap.base.errors import summarise
from ociwrap.fleet.cri import Container
from ociwrap.fleet.decision.plan import Situation
from ociwrap.fleet.node_report import PodFinding
from ociwrap.fleet.status import Status
from ociwrap.fleet.trial import Coverage

_SHOWN = 3


def coverage(now: Situation, is_default: bool) -> Coverage:
    handler, exempt = now.wanted.options.handler, now.seen.policy["exempt"]
    return Coverage(handler, is_default, now.wanted.namespace, exempt)


def unjudged(now: Situation, is_default: bool) -> list[Container]:
    """List those with no record, or with that of a policy which no agent put there."""
    running, remembered = now.seen.census.running, now.remembered

    def was_judged(container: Container) -> bool:
        recorded = running[container]
        if container.created < remembered.since:  # which is before the list of hashes began
            return bool(recorded)
        return any(policy_hash in remembered.hashes for policy_hash in recorded)

    return [one for one in coverage(now, is_default).among(running) if not was_judged(one)]


def with_pods(now: Situation, status: Status, is_default: bool) -> Status:
    """The message, the metrics and the Node's report all come from this one list."""
    census, missed = now.seen.census, unjudged(now, is_default)
    rules: dict[tuple[str, str], set[str]] = {(one.namespace, one.pod): set() for one in missed}
    unjudged_pods = set(rules)
    for one in coverage(now, is_default).among(census.refused):
        rules.setdefault((one.namespace, one.pod), set()).update(census.refused[one])
    pods = tuple(
        PodFinding(*pod, pod in unjudged_pods, tuple(sorted(rules[pod]))) for pod in sorted(rules)
    )
    status = replace(status, unjudged=len(missed), pods=pods, survey_failure=census.survey_failure)
    if names := [pod.full_name for pod in pods if pod.is_unjudged]:
        status = status.adding(f"running pods that were not judged: {_tally(names)}")
        if status.is_in_force or status.state == "bypassed":  # or their replacements would not be
            status = status.adding("delete them")
    if names := [pod.full_name for pod in pods if pod.rules]:
        status = status.adding(f"running pods that the policy would refuse: {_tally(names)}")
    if census.survey_failure:
        status = status.adding(f"running pods could not be checked: {census.survey_failure}")
    return status


def _tally(names: list[str]) -> str:
    return f"{len(names)} ({summarise(names, _SHOWN)})"
