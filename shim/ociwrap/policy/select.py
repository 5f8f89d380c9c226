"""The settings for one container: the policy's own, overlaid by each rule that matches."""

from __future__ import annotations

from ociwrap.globs import matches_any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ociwrap.policy.keys import Change, Policy, Rule, Settings
    from ociwrap.spec.access import Json

_CRI = "io.kubernetes.cri."
_CRI_FACTS = {
    "namespace": "sandbox-namespace",
    "pod": "sandbox-name",
    "container": "container-name",
    "image": "image-name",
}
_PER_CONTAINER = ("container", "image")
# Only the sandbox's bundle shows what these judge, so no container is judged by them afterwards.
SANDBOX_GATES = ("gates.allow-sysctls", "gates.invalid-hostname")
_LOOSEST_FIRST = ("off", "audit", "enforce")


class Subject:
    """Who a container is. `facts` has what containerd's CRI said of it, by condition name."""

    def __init__(
        self, facts: dict[str, str], is_sandbox: bool, annotations: dict[str, str]
    ) -> None:
        self.facts = facts
        self.namespace = facts.get("namespace")
        self.is_sandbox = is_sandbox
        self._annotations = annotations
        self.sandbox_id = annotations.get(_CRI + "sandbox-id", "") if facts else ""
        self.pod_uid = annotations.get(_CRI + "sandbox-uid", "") if facts else ""

    @classmethod
    def of(cls, spec: Json, kubernetes: bool) -> Subject:
        annotations = spec.get("annotations") or {}
        if not kubernetes or not annotations.get(_CRI + "sandbox-namespace"):
            return cls({}, False, annotations)
        is_sandbox = annotations.get(_CRI + "container-type") == "sandbox"
        facts = {
            condition: annotations[_CRI + name]
            for condition, name in _CRI_FACTS.items()
            if _CRI + name in annotations and not (is_sandbox and condition in _PER_CONTAINER)
        }
        return cls(facts, is_sandbox, annotations)

    @property
    def annotations(self) -> dict[str, str]:
        """Those from which of() makes the same subject, but for a rule's own conditions."""
        return {name: text for name, text in self._annotations.items() if name.startswith(_CRI)}

    def meets(self, conditions: dict[str, list[str]]) -> bool | None:
        """None for a sandbox, when the answer depends on which of its containers is meant."""
        answer: bool | None = True
        for condition, patterns in conditions.items():
            _, is_annotation, name = condition.partition(".")
            fact = self._annotations.get(name) if is_annotation else self.facts.get(condition)
            if self.is_sandbox and condition in _PER_CONTAINER:
                answer = None
            elif fact is None or not matches_any(patterns, fact):
                return False
        return answer


def select_settings(policy: Policy, subject: Subject) -> tuple[Settings, list[str]]:
    """Also returns the names of the rules that matched."""
    settings = policy["settings"].copy()
    matched = []
    copied: set[str] = set()
    for rule in policy["rules"]:
        meets = subject.meets(rule["match"])
        is_excepted = subject.meets(rule["unless"]) if rule["unless"] else False
        if meets is False or is_excepted:
            continue
        is_certain = meets and is_excepted is False
        apply_change(settings, rule if is_certain else _openings(rule, settings), copied)
        matched.append(rule["name"])
    if subject.namespace and matches_any(settings["exempt-namespaces"], subject.namespace):
        settings["mode"] = "off" if policy["settings"]["mode"] == "off" else "audit"
    return settings, matched


def apply_change(settings: Any, change: Change, copied: set[str] | None = None) -> None:
    """Values replace, tables merge and lists append.

    Only a table that an earlier change noted in `copied` is changed in place.
    """
    copied = set() if copied is None else copied
    for key in change["reset"]:
        earlier = settings[key]
        settings[key] = type(earlier)() if isinstance(earlier, (list, dict)) else None
    for key, value in change["values"].items():
        earlier = settings[key]
        if isinstance(earlier, list):
            value = [item for item in earlier if item not in value] + value
        elif isinstance(earlier, dict):
            table = earlier if key in copied else earlier.copy()
            copied.add(key)
            table.update(value)
            value = table
        settings[key] = value


def resource_options(settings: Any, table: str) -> dict[str, Any]:
    """The options that are given under "defaults" or "force", by nerdctl's names."""
    prefix = f"{table}.resources."
    return {
        key.removeprefix(prefix): value
        for key, value in settings.items()
        if value not in (None, "", [], {}) and key.startswith(prefix)
    }


def _openings(rule: Rule, settings: Any) -> Change:
    """A sandbox needs what any of its containers may have. Each of them is judged on its own."""
    opened = {}
    for key, value in rule["values"].items():
        earlier = settings[key]
        if key in SANDBOX_GATES:
            opened[key] = value
        elif key == "mode":
            opened[key] = min(earlier, value, key=_LOOSEST_FIRST.index)
        elif key.startswith("gates.") and isinstance(value, bool):
            opened[key] = earlier or value
        elif key.startswith("gates.min-"):
            opened[key] = min(earlier, value)
        elif key.startswith("gates.") and isinstance(earlier, list):
            opened[key] = value
    return {"reset": [key for key in rule["reset"] if key in SANDBOX_GATES], "values": opened}
