"""The settings for one container: the policy's own, overlaid by each rule that matches."""

from __future__ import annotations

from ociwrap.base.globs import matches_any
from ociwrap.oci.subject import CONTAINER_FACTS, FACTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from ociwrap.oci.subject import Subject
    from ociwrap.policy.settings import ResourceOption, Settings, TableName
    from ociwrap.policy.types import Change, Policy, ResourceTable, Rule, Trust

_LOOSEST_FIRST = ("off", "audit", "enforce")
LABEL = "namespace-labels."  # and a label's key make a condition
NAME_KEY = "kubernetes.io/metadata.name"  # the API server keeps this label equal to the name
NAME_LABEL = LABEL + NAME_KEY


class Selection:
    """The settings for one container, and the policy and rules that they came from."""

    def __init__(
        self,
        policy: str,
        policy_hash: str,
        settings: Settings,
        matched_rules: list[str],
        trusted: Sequence[tuple[Trust, str]] = (),
        open_rules: Sequence[str] = (),
    ) -> None:
        self.policy = policy
        self.policy_hash = policy_hash
        self.settings = settings
        self.matched_rules = matched_rules
        self.trusted = trusted  # for any container, and not only for this one
        # These may hold or not, by labels that are not known. With any, the settings are not final.
        self.open_rules = list(open_rules)
        self.why_open = ""


def _meets(subject: Subject, conditions: dict[Any, list[str]]) -> bool | None:
    """Test a rule's conditions, but for those on labels that are not known.

    Return None for a sandbox if it depends on the container.
    """
    answer: bool | None = True
    for condition, patterns in conditions.items():
        table, is_in_table, name = condition.partition(".")
        if not is_in_table:
            texts = subject.spellings(condition)
        elif table == "annotations":
            texts = [subject.annotations[name]] if name in subject.annotations else []
        elif _is_unknown(subject, condition):
            continue
        else:
            texts = _label_of(subject, name)
        if subject.is_sandbox and condition in CONTAINER_FACTS:
            answer = None
        elif not any(matches_any(patterns, text) for text in texts):
            return False
    return answer


def _label_of(subject: Subject, key: str) -> list[str]:
    if not subject.namespace:
        return []
    if key == NAME_KEY:
        return [subject.namespace]
    labels = subject.namespace_labels or {}
    return [labels[key]] if key in labels else []


def _is_unknown(subject: Subject, condition: str) -> bool:
    has_unknown_labels = subject.namespace_labels is None and bool(subject.namespace)
    return has_unknown_labels and _needs_labels(condition)


def _has_unknown(subject: Subject, conditions: dict[str, list[str]]) -> bool:
    return any(_is_unknown(subject, condition) for condition in conditions)


def _needs_labels(condition: str) -> bool:
    return condition.startswith(LABEL) and condition != NAME_LABEL


def is_about_pods(condition: str) -> bool:
    """Whether a condition never holds outside Kubernetes."""
    return condition in FACTS or condition.startswith(LABEL)


def needs_namespace_labels(policy: Policy) -> bool:
    """Whether a namespace's labels, beyond its name, can decide on any rule."""
    conditions = (name for rule in policy["rules"] for name in rule["match"] | rule["unless"])
    return policy["settings"]["kubernetes"] and any(map(_needs_labels, conditions))


def select(policy: Policy, subject: Subject) -> Selection:
    """A rule that depends on unknown labels is left open, and only its stricter mode is taken."""
    settings = policy["settings"].copy()
    matched, open_rules, overlay = [], [], _Overlay(settings)
    for rule in policy["rules"]:
        meets = _meets(subject, rule["match"])
        if meets is False:
            continue
        is_excepted = _meets(subject, rule["unless"]) if rule["unless"] else False
        is_exception_open = is_excepted is not False and _has_unknown(subject, rule["unless"])
        if is_excepted and not is_exception_open:
            continue
        if is_exception_open or _has_unknown(subject, rule["match"]):
            open_rules.append(rule["name"])
            modes = [settings["mode"], rule["values"].get("mode", "off")]
            settings["mode"] = max(modes, key=_LOOSEST_FIRST.index)
            continue
        is_certain = meets and is_excepted is False
        overlay.add(rule if is_certain else _sandbox_overrides(rule, settings))
        matched.append(rule["name"])
    overlay.finish()
    if subject.namespace and matches_any(settings["exempt-namespaces"], subject.namespace):
        settings["mode"] = "off" if policy["settings"]["mode"] == "off" else "audit"
    if subject.conflict:  # it may be anyone, so it gets the strictest mode that anyone has
        modes = [
            policy["settings"]["mode"],
            *(r["values"].get("mode", "off") for r in policy["rules"]),
        ]
        settings["mode"] = max(modes, key=_LOOSEST_FIRST.index)
    return Selection(
        policy["name"], policy["hash"], settings, matched, policy["trusted"], open_rules
    )


def with_change(settings: Settings, change: Change) -> Settings:
    """Copy settings with a change applied: values replace, tables merge and lists append."""
    changed = settings.copy()
    overlay = _Overlay(changed)
    overlay.add(change)
    overlay.finish()
    return changed


class _Overlay:
    """Changes, one over the other. Each list and table is made once, however many add to it."""

    def __init__(self, settings: Any) -> None:
        self._settings = settings
        self._parts: dict[str, list[Any]] = {}

    def add(self, change: Change) -> None:
        settings = self._settings
        for key in change["reset"]:
            earlier = settings[key]
            settings[key] = type(earlier)() if isinstance(earlier, (list, dict)) else None
            self._parts.pop(key, None)
        for key, value in change["values"].items():
            if isinstance(earlier := settings[key], (list, dict)):
                self._parts.setdefault(key, [earlier]).append(value)
            else:
                settings[key] = value

    def finish(self) -> None:
        for key, parts in self._parts.items():
            if isinstance(parts[0], dict):
                self._settings[key] = {name: one for part in parts for name, one in part.items()}
                continue
            # An item that a later part repeats moves there. Some are tables, which have no hash.
            kept: list[list[object]] = []
            later: set[str] = set()
            for part in reversed(parts):
                kept.append([item for item in part if repr(item) not in later])
                later.update(map(repr, part))
            self._settings[key] = [item for part in reversed(kept) for item in part]


def _sandbox_overrides(rule: Rule, settings: Any) -> Change:
    """Pick the parts of a rule for some of a pod's containers that its sandbox needs too."""
    kept = {}
    for key, value in rule["values"].items():
        reach, earlier = rule["sandbox"].get(key), settings[key]
        if reach == "if-looser-mode":
            kept[key] = min(earlier, value, key=_LOOSEST_FIRST.index)
        elif reach == "if-true":
            kept[key] = earlier or value
        elif reach == "if-lower":
            kept[key] = min(earlier, value)
        elif reach == "always" or (reach == "if-longer" and earlier is not None):
            kept[key] = value
    reset = [key for key in rule["reset"] if rule["sandbox"].get(key) in ("always", "if-reset")]
    return {"reset": reset, "values": kept}


def is_always_off(policy: Policy) -> bool:
    return policy["settings"]["mode"] == "off" and not policy["rules"]


def _given(settings: Settings) -> list[tuple[str, object]]:
    """List the keys that are set, with their values. Zero and false count as set."""
    return [(key, value) for key, value in settings.items() if value or value == 0]


def tables_in_use(settings: Settings) -> set[str]:
    """Name each table of the policy in which anything is set."""
    return {key.rpartition(".")[0] for key, _ in _given(settings)}


def table_of(settings: Settings, table: TableName) -> dict[Any, Any]:
    """Return the values that are set in one of the policy's tables, by their names in it."""
    prefix, given = f"{table}.", _given(settings)
    return {key.removeprefix(prefix): value for key, value in given if key.startswith(prefix)}


def resource_options(settings: Settings, table: ResourceTable) -> dict[ResourceOption, Any]:
    return table_of(settings, table)
