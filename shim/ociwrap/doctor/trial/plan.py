"""Which pods a trial starts, and the temporary policy that gives each its settings."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from ociwrap.base.globs import matches_any
from ociwrap.base.types import Json
from ociwrap.decision.case import Case
from ociwrap.doctor.trial.specs import NAMESPACE, POD, container_spec, sandbox_spec
from ociwrap.host.host import Host
from ociwrap.judge.run import judge_config
from ociwrap.oci.subject import FACTS, as_containerd_says, identify
from ociwrap.policy.loader import LoadedPolicy
from ociwrap.policy.select import LABEL, is_about_pods, select, with_change
from ociwrap.policy.settings import Settings
from ociwrap.policy.toml_text import toml_key, toml_value
from ociwrap.policy.types import Change, Policy, Rule

TOP_LEVEL = "the top level"
MARK = "ociwrap.trial/pod"  # the annotation by which the temporary policy tells the pods apart
HOOK_KEYS: Final = ("defaults.hooks", "force.hooks")
# The pod stands for one that the policy admits, so what could only refuse it is lifted.
_LIFTED: Final[Change] = {
    "reset": ["refuse", "knative.serving-containers"],
    "values": {
        "gates.min-uid": 0,
        "gates.min-gid": 0,
        "gates.unconfined-seccomp": True,
        "gates.unconfined-apparmor": True,
        "gates.allow-mount-types": ["*"],
        "ceilings.on-violation": "lower",
    },
}
# Each of these would leave something behind.
_TRACELESS: Final[Change] = {
    "reset": ["defaults.resources.cgroup-parent", "force.resources.cgroup-parent"],
    "values": {"audit.file": "off"},
}


@dataclass
class Pod:
    mark: str
    label: str  # what it stands for
    rules: list[str]  # the names of the policy's rules that hold for it
    settings: Settings
    edits: list[str]  # the rule ids of what it gets


@dataclass
class Plan:
    pods: list[Pod] = field(default_factory=list)
    failure: str | None = None  # why no pod at all can start
    passed_over: list[str] = field(default_factory=list)  # each with the reason
    unreached: int = 0  # rules that there was no time to look at


def plan_pods(policy: Policy, host: Host, cgroup: str, deadline: float) -> Plan:
    """Find a pod for the top level, and one for each other thing that a rule makes of a pod.

    The steps themselves say what that is, so a new key needs no word here.
    """
    plan, effects = Plan(), set()
    subjects: list[Rule | None] = [None, *_with_pods(policy)]
    for number, rule in enumerate(subjects):
        if rule and time.monotonic() > deadline:
            plan.unreached = len(subjects) - number
            break
        label = f"the rule {toml_value(rule['name'])}" if rule else TOP_LEVEL
        rules = _rules_along_with(rule, policy)
        settings = _settings_under(rules, policy)
        if rule and settings["mode"] != "enforce":
            continue
        cases = _judged(policy | {"settings": settings, "rules": []}, host, cgroup)
        if refusal := next((one for case in cases for one in case.found.violations), None):
            cause = f"[{refusal.rule_id}] {refusal.message}"
            # A rule may be for pods that run elsewhere, and a gate means to refuse.
            if not rule and not refusal.rule_id.startswith("gates."):
                return Plan(failure=f"every pod is refused: {cause}")
            plan.passed_over.append(f"{label} is not tried, since its pod is refused here: {cause}")
        elif (effect := json.dumps([case.spec for case in cases])) not in effects:
            effects.add(effect)
            edits = sorted({str(edit.rule_id) for case in cases for edit in case.found.edits})
            names = [one["name"] for one in rules]
            plan.pods.append(Pod(str(number), label, names, settings, edits))
    plan.pods = _unlike_first(plan.pods)
    return plan


def _with_pods(policy: Policy) -> Iterator[Rule]:
    """Leave out the rules that no admitted pod outside the exempt namespaces can match."""
    for rule in policy["rules"]:
        needs_facts = any(map(is_about_pods, rule["match"]))
        if needs_facts and not policy["settings"]["kubernetes"]:
            continue
        if rule["values"].get("refuse") or not all(rule["match"].values()):
            continue
        if _namespace_for(rule, policy):
            yield rule


def _namespace_for(rule: Rule, policy: Policy) -> str | None:
    if "namespace" not in rule["match"]:
        return NAMESPACE
    exempt = policy["settings"]["exempt-namespaces"]
    return next((one for one in rule["match"]["namespace"] if not matches_any(exempt, one)), None)


def _rules_along_with(rule: Rule | None, policy: Policy) -> list[Rule]:
    """List all that hold for a pod of this rule. One may set the mode, and another a limit.

    That pod's names are the rule's own patterns: "team-*" matches itself, and all wider ones.
    """
    names = {condition: texts[0] for condition, texts in rule["match"].items()} if rule else {}
    names["namespace"] = (rule and _namespace_for(rule, policy)) or NAMESPACE
    annotations = as_containerd_says({fact: names.get(fact, POD) for fact in FACTS})
    for condition, text in names.items():
        if condition.startswith("annotations."):
            annotations[condition.removeprefix("annotations.")] = text
    subject = identify(annotations, policy["settings"]["kubernetes"])
    labels = {name: text for name, text in names.items() if name.startswith(LABEL)}
    subject.namespace_labels = {name.removeprefix(LABEL): text for name, text in labels.items()}
    matched = set(select(policy, subject).matched_rules)

    def holds(one: Rule) -> bool:
        if one is rule or NAMESPACE in one["match"].get("namespace", ()):
            return True
        # The excepted pods may be the only ones here, so the top level is tried without it.
        return one["name"] in matched and not (rule is None and one["unless"])

    return list(filter(holds, policy["rules"]))


def _settings_under(rules: list[Rule], policy: Policy) -> Settings:
    settings = policy["settings"]
    for change in (*rules, _LIFTED, _TRACELESS):
        settings = with_change(settings, change)
    settings["exempt-namespaces"] = _exempt(policy)
    for key in HOOK_KEYS:  # the program of this stage is the image's, which only a real pod has
        settings[key] = [hook for hook in settings[key] if hook["stage"] != "startContainer"]
    return settings


def _exempt(policy: Policy) -> list[str]:
    """The trial's namespace is exempt only if every one is."""
    return ["*"] if "*" in policy["settings"]["exempt-namespaces"] else []


def _judged(policy: Policy, host: Host, cgroup: str) -> list[Case]:
    configs = (json.dumps(spec(cgroup, {})).encode() for spec in (sandbox_spec, container_spec))
    return [judge_config(one, "config.json", policy, host, is_advisory=True) for one in configs]


def _unlike_first(pods: list[Pod]) -> list[Pod]:
    """Put one rule that sets a limit before the second of a hundred that set a variable."""
    seen: Counter[tuple[str, ...]] = Counter()
    places = {}
    for pod in pods:
        places[pod.mark] = seen[tuple(pod.edits)]
        seen[tuple(pod.edits)] += 1
    return sorted(pods, key=lambda pod: places[pod.mark])


def temporary_policy(loaded: LoadedPolicy, pods: list[Pod]) -> str:
    """Extend the policy. Each rule is written again, to hold for just the pods that it should."""
    marks: dict[str, list[str]] = {}
    for pod in pods:
        for name in pod.rules:
            marks.setdefault(name, []).append(pod.mark)
    rules = []
    for rule in loaded.rules:
        written = rule.place.document.table["rule"][rule.place.path[-1]]
        kept = written if rule.name in marks else {"name": rule.name}
        rules.append(kept | _for_pods(marks.get(rule.name, [])))
    for change, purpose in ((_LIFTED, "admitted"), (_TRACELESS, "traceless")):
        rules.append({"name": f"{MARK} {purpose}", "reset": change["reset"], **change["values"]})
    for pod in pods:
        hooks = {key: pod.settings[key] for key in HOOK_KEYS if pod.settings[key]}
        fields = {"name": f"{MARK} {pod.mark}", "reset": list(HOOK_KEYS), **hooks}
        rules.append(fields | _for_pods([pod.mark]))
    lines = [
        f"extends = {toml_value(loaded.name)}",
        'reset = ["exempt-namespaces"]',
        f"exempt-namespaces = {toml_value(_exempt(loaded.compile()))}",
        'audit.file = "off"',  # for a call that fails before any rule is matched
    ]
    for table in rules:
        lines.append("[[rule]]")
        lines += [f"{toml_key(key)} = {toml_value(value)}" for key, value in table.items()]
    return "\n".join(lines)


def _for_pods(marks: list[str]) -> Json:
    return {"match": {"annotations": {MARK: marks}}, "unless": {}}
