"""Judges a cluster's pods as `spec --check` does, but those that are alike only once."""

import hashlib
import re
from typing import NamedTuple

import msgspec

from ociwrap.base.errors import Failure
from ociwrap.base.globs import matches
from ociwrap.base.types import Json
from ociwrap.base.yaml_tree import Fault, tree_of
from ociwrap.cluster.objects import Metadata
from ociwrap.manifests.fields import Field
from ociwrap.manifests.judging import Judged, WorkloadJudge
from ociwrap.manifests.unjudged import RuleNeeds
from ociwrap.manifests.workloads import Workload, workloads_of
from ociwrap.policy.types import Policy

# What differs between the pods of one workload, and has no part in a verdict.
_PLACEMENT = ("nodeName", "affinity", "hostname")
_TOKEN_VOLUME = re.compile(rb'"name":"kube-api-access-[a-z0-9]{5}"')
_CLAIM = re.compile(rb'"persistentVolumeClaim":\{"claimName":"[^"\\]*"')
_APPARMOR = "container.apparmor."


class Verdict(NamedTuple):
    rules: tuple[str, ...]  # by which it is refused
    open_points: tuple[str, ...]  # what could not be judged


class PodJudge:
    def __init__(self, policy: Policy, labels: dict[str, dict[str, str]]) -> None:
        """`labels` are by namespace. One that has been made since they were listed is left open."""
        self._labels = labels
        self._judge, self._needs = WorkloadJudge(policy), RuleNeeds(policy)
        self._verdicts: dict[bytes, Verdict] = {}

    def verdict_of(self, metadata: Metadata, spec: Json) -> Verdict:
        likeness = self._likeness(metadata, spec)
        if likeness not in self._verdicts:
            self._verdicts[likeness] = self._judge_pod(metadata, spec)
        return self._verdicts[likeness]

    def _likeness(self, metadata: Metadata, spec: Json) -> bytes:
        """A name counts only by the rules that match it, and most annotations only by name."""
        patterns = [one for one in self._needs.pod_patterns if matches(one, metadata.name)]
        annotations = {
            name: text if name in self._needs.annotations or name.startswith(_APPARMOR) else None
            for name, text in metadata.annotations.items()
        }
        kept = {key: value for key, value in spec.items() if key not in _PLACEMENT}
        text = _CLAIM.sub(b"CLAIM", msgspec.json.encode(kept))
        if token_volume := _TOKEN_VOLUME.search(text):
            text = text.replace(token_volume[0], b"TOKEN")
        identity = msgspec.json.encode([metadata.namespace, patterns, annotations])
        return hashlib.sha256(identity + text).digest()

    def _judge_pod(self, metadata: Metadata, spec: Json) -> Verdict:
        own = {"name": metadata.name, "annotations": metadata.annotations}
        # Pods that differ only in this share a verdict, so it must have no part in one.
        spec = {key: value for key, value in spec.items() if key != "affinity"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": own, "spec": spec}
        labels = self._labels.get(metadata.namespace)
        try:
            [found] = workloads_of(Field(tree_of(pod)))
            if not isinstance(found, Workload):
                return Verdict((), ("the whole pod: it is for Windows",))
            return _verdict_of(self._judge.judge(found, metadata.namespace, labels))
        except (Fault, Failure) as fault:
            return Verdict((), (f"the whole pod: {fault}",))


def _verdict_of(parts: list[Judged]) -> Verdict:
    """An exempt pod is admitted, whatever is left open of it."""
    found = [part.case.found for part in parts if part.case.is_enforcing]
    rules = {violation.rule_id for one in found for violation in one.violations}
    open_points = {
        warning.message.removeprefix("not judged: ")
        for one in found
        for warning in one.warnings
        if warning.rule_id == "manifest.not-judged"
    }
    open_points |= {part.open_labels for part in parts if part.open_labels}
    return Verdict(tuple(rules), tuple(open_points))
