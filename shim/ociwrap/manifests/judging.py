"""Judges a workload's bundles by the steps of `create`, and points the findings at its manifest."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from ociwrap.decision.case import Case
from ociwrap.decision.findings import Finding, Remedy
from ociwrap.decision.manifest import Manifest
from ociwrap.judge.run import judge_config
from ociwrap.manifests.bundles import ModelBundle, bundles_of, host_namespaces
from ociwrap.manifests.node import UnseenNode
from ociwrap.manifests.open_labels import kindest_assumption
from ociwrap.manifests.pod import Pod
from ociwrap.manifests.unjudged import RuleNeeds, manifest_of, unknowns
from ociwrap.manifests.workloads import Workload
from ociwrap.oci.subject import identify
from ociwrap.policy.types import Policy


class Judged(NamedTuple):
    bundle: ModelBundle
    config: bytes
    case: Case
    open_labels: str = ""  # what was assumed, if labels that are not known decide on a rule


class WorkloadJudge:
    def __init__(self, policy: Policy) -> None:
        self._policy, self._rules = policy, RuleNeeds(policy)

    def judge(
        self, workload: Workload, namespace: str, labels: Mapping[str, str] | None = None
    ) -> list[Judged]:
        """Judge the sandbox, and then each container. Raises Fault.

        `labels` are the namespace's, or None if they are not known.
        """
        bundles = bundles_of(pod := Pod(workload, namespace))
        mounts = (placed for bundle in bundles for placed in bundle.mounts)
        by_type = sorted((placed.device, placed.mount["source"]) for placed in mounts)
        shared = {"net" if kind == "network" else kind for kind in host_namespaces(pod)}
        has_plugins = any(b.container and b.container.plugin_resources for b in bundles)
        node = UnseenNode({source: device for device, source in by_type}, shared, has_plugins)
        manifests = [manifest_of(bundle) for bundle in bundles]
        parts = zip(bundles, manifests, strict=True)
        judged = [self._judge_bundle(bundle, manifest, node, labels) for bundle, manifest in parts]
        for manifest in manifests[1:]:  # annotations are the pod's, so its sandbox reports them
            manifests[0].needed_annotations |= manifest.needed_annotations
        for manifest, (bundle, _, case, _) in zip(manifests, judged, strict=True):
            if case.settings["mode"] != "off":
                self._relate_to_manifest(bundle, case, node)
                for field, message in unknowns(bundle, manifest, self._rules, node):
                    case.warn("manifest.not-judged", field.path, f"not judged: {message}")
        # Each is said once, and even where the mode is taken to be off.
        for message, case in {one.open_labels: one.case for one in reversed(judged)}.items():
            if message:
                case.warn("manifest.not-judged", "metadata.namespace", f"not judged: {message}")
        return judged

    def _judge_bundle(
        self,
        bundle: ModelBundle,
        manifest: Manifest,
        node: UnseenNode,
        labels: Mapping[str, str] | None,
    ) -> Judged:
        pod, spec = bundle.pod, bundle.spec
        # A stock engine passes on none of a pod's annotations. Whoever matches one has seen to it.
        matched = self._rules.annotations.intersection(pod.annotations)
        passed_on = {name: pod.annotations[name].text() for name in sorted(matched)}
        spec["annotations"] = passed_on | spec["annotations"]
        config = json.dumps(spec).encode()

        def judge(policy: Policy, needs: Manifest) -> Case:
            name = pod.workload.name
            return judge_config(config, name, policy, node, True, manifest=needs, labels=labels)

        policy, open_labels = self._policy, ""
        if bundle.container and not bundle.container.image:
            policy = _without_refusals_by_image(policy)
        if labels is None and self._rules.has_labels:
            subject = identify(spec["annotations"])
            assumed = kindest_assumption(policy, subject, lambda p: judge(p, manifest_of(bundle)))
            if assumed.open_rules:
                policy, open_labels = assumed.policy, assumed.describe(subject.namespace or "")
        case = judge(policy, manifest)
        if not case.found.violations:  # the next container finds the pod's /dev/shm resized
            for _, work in filter(None, (effect.work for effect in case.plan.effects)):
                work()
        return Judged(bundle, config, case, open_labels)

    def _relate_to_manifest(self, bundle: ModelBundle, case: Case, node: UnseenNode) -> None:
        for finding in case.found.violations + case.found.edits + case.found.warnings:
            finding.path = self._origin(finding, bundle, case)
            _name_devices(finding, node.unnumbered)

    def _origin(self, finding: Finding, bundle: ModelBundle, case: Case) -> str:
        whole = bundle.container.field if bundle.container else bundle.pod.spec
        if finding.rule_id == "rule.refuse":
            return (whole["image"] if self._refuses_by_image(case) else whole).path
        path = finding.rule_id if finding.rule_id in bundle.origins else finding.path
        while path and path not in bundle.origins:
            path = re.sub(r"(^|[.[])[^.[]*$", "", path)
        return bundle.origins.get(path, whole).path

    def _refuses_by_image(self, case: Case) -> bool:
        matched = case.asked.selection.matched_rules
        rules = [
            r for r in self._policy["rules"] if "refuse" in r["values"] and r["name"] in matched
        ]
        return "image" in {*rules[-1]["match"], *rules[-1]["unless"]}


def _name_devices(finding: Finding, paths: dict[str, str]) -> None:
    """Put a device's path in place of the numbers that the model made up for it."""
    for numbers, path in paths.items():
        finding.message = re.sub(rf" \({numbers}( \w+)?\)", "", finding.message)
        if finding.remedy and isinstance(entries := finding.remedy.value, list):
            named = [
                f"{path}:{entry.removeprefix(numbers).strip()}".rstrip(":")
                if f"{entry} ".startswith(f"{numbers} ")
                else entry
                for entry in entries
            ]
            as_root, finding.remedy = finding.remedy.as_root, Remedy(finding.remedy.key, named)
            finding.remedy.mark(as_root)


def _without_refusals_by_image(policy: Policy) -> Policy:
    """An image that an operator gives is unknown, and nothing is refused for a placeholder."""
    kept = policy.copy()
    kept["rules"] = [
        rule
        for rule in policy["rules"]
        if not ("refuse" in rule["values"] and "image" in {*rule["match"], *rule["unless"]})
    ]
    return kept
