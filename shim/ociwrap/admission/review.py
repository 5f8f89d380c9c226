"""Decides on one object that is being made or changed. It reads nothing but its arguments."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ociwrap.admission.answer import Answer, Point
from ociwrap.admission.certainty import is_certain
from ociwrap.admission.prospects import Cluster, Prospects
from ociwrap.base.globs import matches_any
from ociwrap.base.yaml_tree import Fault
from ociwrap.cluster.objects import MIRROR
from ociwrap.decision.findings import Finding
from ociwrap.manifests.bundles import bundles_of
from ociwrap.manifests.fields import Field
from ociwrap.manifests.judging import WorkloadJudge
from ociwrap.manifests.pod import Container, Pod
from ociwrap.manifests.unjudged import leaves_a_match_open
from ociwrap.manifests.workloads import Workload, workloads_of
from ociwrap.policy.select import needs_namespace_labels
from ociwrap.policy.types import Policy

_ANOTHER_POLICY = "another policy that it could meet may admit it"
_AS_BEFORE = "this change is not the cause"
_ONLY_A_NODE = "only the node can tell"
# Most points that are not judged hold for every ordinary pod. These the author can settle.
_OF_IDS = (".runAsUser", ".runAsGroup", ".supplementalGroupsPolicy")
_Names = set[str | None]  # of containers. None stands for the sandbox


class NeedsLabels(Exception):
    """A policy has a rule by namespace label, so ask again with the labels."""


@dataclass(frozen=True)
class Change:
    namespace: str
    new: Field
    old: Field | None


def review(change: Change, cluster: Cluster, labels: Mapping[str, str] | None) -> Answer:
    """Raises NeedsLabels if they are None, and are needed."""
    answer = Answer()
    try:
        if not _is_left_alone(change, cluster):
            for pod, kept, prospects in _what_changes(change, cluster):
                _judge(pod, kept, prospects, labels, answer)
        if _is_made_by_a_controller(change):  # whose log would only fill up
            answer.warnings.clear()
    except Fault as fault:
        answer.warnings.append(f"not judged: {fault}")
    return answer


def _is_left_alone(change: Change, cluster: Cluster) -> bool:
    metadata, spec = change.new["metadata"], change.new["spec"]
    if metadata["deletionTimestamp"]:
        return True
    if change.new["kind"].text() != "Pod":
        # Whoever manages it instead, such as MultiKueue, runs its pods in another cluster.
        managers = spec["managedBy"].text(), spec["runPolicy"]["managedBy"].text()
        return any(one.endswith("/multikueue") for one in managers)
    # A static pod runs whether or not its mirror exists.
    if metadata["annotations"][MIRROR]:
        return True
    identity = spec["nodeName"].text(), change.namespace, metadata["name"].text()
    return change.old is not None and cluster.runs_unjudged(*identity)


def _is_made_by_a_controller(change: Change) -> bool:
    owners = change.new["metadata"]["ownerReferences"].items()
    return change.old is None and any(owner["controller"].flag() for owner in owners)


def _pods(top: Field, namespace: str) -> list[Pod]:
    return [Pod(one, namespace) for one in workloads_of(top) if isinstance(one, Workload)]


def _what_changes(change: Change, cluster: Cluster) -> Iterator[tuple[Pod, _Names, Prospects]]:
    """Yield each pod to be judged, with those of its parts that will not be made anew."""
    old_pods = _pods(change.old, change.namespace) if change.old else []
    before = {pod.spec.path: pod for pod in old_pods}
    for pod in _pods(change.new, change.namespace):
        if not (prospects := _prospects(pod, cluster)).policies:
            continue
        if not (old := before.get(pod.spec.path)):
            yield pod, set(), prospects
            continue
        old_specs = {json.dumps(bundle.spec) for bundle in bundles_of(old)}
        bundles = bundles_of(pod)
        kept = {one.container_name for one in bundles if json.dumps(one.spec) in old_specs}
        has_changed = len(kept) < len(bundles)
        if not pod.workload.is_template:
            if has_changed:
                yield pod, kept, prospects
        elif has_changed or _prospects(old, cluster).policies != prospects.policies:
            yield pod, set(), prospects
        elif _annotations_of(old) != _annotations_of(pod):  # as by `kubectl rollout restart`
            yield pod, set(), Prospects(prospects.policies, _AS_BEFORE)


def _annotations_of(pod: Pod) -> dict[str, str]:
    return {name: field.text() for name, field in pod.annotations.items()}


def _prospects(pod: Pod, cluster: Cluster) -> Prospects:
    """A policy that exempts the pod's namespace has nothing to tell it."""
    policies, doubt = cluster.prospects_of(pod)
    heeded = tuple(one for one in policies if not _exempts(one, pod.namespace))
    return Prospects(heeded, doubt if heeded == policies else _ANOTHER_POLICY)


def _exempts(policy: Policy, namespace: str) -> bool:
    return matches_any(policy["settings"]["exempt-namespaces"], namespace)


def _judge(
    pod: Pod,
    kept: _Names,
    prospects: Prospects,
    labels: Mapping[str, str] | None,
    answer: Answer,
) -> None:
    if labels is None and any(map(needs_namespace_labels, prospects.policies)):
        raise NeedsLabels
    outcomes = [_under(policy, pod, kept, labels) for policy in prospects.policies]
    doubt = prospects.doubt
    if not all(outcome.certain for outcome in outcomes):
        doubt = doubt or _ANOTHER_POLICY
    for outcome in outcomes:
        if not doubt:
            answer.denials += outcome.certain
        elif outcome.certain:
            answer.warn(f"may be refused, but {doubt}", outcome.certain)
        told = {point.path for point in outcome.certain}
        for lead, points in (
            (f"may be refused, but {_ONLY_A_NODE}", outcome.uncertain),
            ("would be refused, but for audit mode", outcome.audited),
            ("", outcome.remarks),
        ):
            answer.warn(lead, [point for point in points if point.path not in told])
            told.update(point.path for point in points)


@dataclass
class _Outcome:
    certain: list[Point]
    uncertain: list[Point]
    audited: list[Point]
    remarks: list[Point]


def _under(policy: Policy, pod: Pod, kept: _Names, labels: Mapping[str, str] | None) -> _Outcome:
    outcome = _Outcome([], [], [], [])
    is_open = pod.workload.is_partial or leaves_a_match_open(pod, policy)
    parts = WorkloadJudge(policy).judge(pod.workload, pod.namespace, labels)
    for bundle, _, case, _ in parts:
        if bundle.container_name in kept:
            continue
        found = case.found
        for violation in found.violations:
            is_sure = not is_open and is_certain(violation, bundle, case)
            (outcome.certain if is_sure else outcome.uncertain).append(Point.of(violation))
        for warning in found.warnings:
            if warning.audited == "violation":
                outcome.audited.append(Point.of(warning))
        if bundle.container:  # a sandbox is not its author's work
            others = *found.edits, *found.warnings
            outcome.remarks += [Point.of(one) for one in others if _is_news(one, bundle.container)]
    return outcome


def _is_news(finding: Finding, container: Container) -> bool:
    """An author would miss what is taken away, which has a remedy. What is added has none."""
    if finding.rule_id == "ceilings.pids-limit":  # no pod can ask for a limit
        return False
    if finding.rule_id.endswith(".drop-capabilities"):
        return not finding.audited and bool(container.context["capabilities"]["add"])
    if finding.rule_id == "manifest.not-judged":
        return finding.path.endswith(_OF_IDS)
    return finding.remedy is not None and not finding.audited
