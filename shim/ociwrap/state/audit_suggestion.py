"""`audit --suggest`: the narrowest rules that would admit what was refused or taken away."""

import textwrap
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ociwrap.base.errors import printable
from ociwrap.base.globs import can_be_written, literal
from ociwrap.base.types import Json
from ociwrap.decision.findings import AS_ROOT
from ociwrap.policy.key_kinds import ListKey
from ociwrap.policy.keys import KEYS
from ociwrap.policy.toml_text import toml_value
from ociwrap.policy.types import Risk
from ociwrap.policy.values import BadValue, as_list
from ociwrap.state.audit import is_cut_short
from ociwrap.state.audit_reading import findings_of

# A namespace and a container's name. Either may be missing.
Scope = tuple[str | None, str | None]

_SANDBOX_KEYS = {name for name, key in KEYS.items() if key.sandbox}
_ANY_DEVICE = (
    "Its request for devices was ignored. No rule is given, since trusting such requests would let "
    "any image or pod here take every GPU. Have the device plugin allocate them, or name them in "
    "devices.add."
)
# These take away what a container mostly never asked for.
_UNASKED = ("devices.mask", "binds.private")
_RESET = "reset lifts the whole of a setting, not only the part that was in the way."


@dataclass
class _Needs:
    """What the lines of one scope ask for."""

    values: Json = field(default_factory=dict)
    as_root: Json = field(default_factory=dict)  # left to the operator
    unmet: set[str] = field(default_factory=set)  # the rule ids of findings that nothing admits
    wants_any_device: bool = False
    most_omitted: int = 0

    def add_line(self, line: Json) -> None:
        self.most_omitted = max(self.most_omitted, line.get("omitted") or 0)
        for kind, finding in findings_of(line):
            kind = finding["audited"] or kind
            if kind == "warning" and finding["rule"] != "nvidia.request-ignored":
                continue
            is_pauses = line["sandbox"] and finding["rule"] == "capabilities.net-raw"
            if finding["rule"] in _UNASKED or is_pauses:
                continue
            try:
                self._add_remedy(finding["remedy"] or "", finding.get("as_root"))
            except (BadValue, KeyError, TypeError, ValueError):
                if kind == "violation" or finding["remedy"]:
                    self.unmet.add(finding["rule"])

    def _add_remedy(self, remedy: str, as_root: bool | None) -> None:
        """`as_root` is what the node found of the whole remedy. Lines of release 0.1 lack it."""
        [(name, value)] = tomllib.loads(remedy).items()
        if isinstance(value, dict):
            [(member, value)] = value.items()
            name += f".{member}"
        is_list = name == "reset" or isinstance(KEYS[name], ListKey)
        for item in as_list(value):
            risk = _risk_of(name, item)
            is_root = as_root if as_root is not None and value == [item] else risk == "root"
            if risk == "any-device":
                self.wants_any_device = True
            else:
                _merge(self.as_root if is_root else self.values, name, item, is_list)

    def drop_superseded(self, siblings: list["_Needs"]) -> None:
        """`siblings` are the containers whose rules open a gate for this sandbox too."""
        for name in _SANDBOX_KEYS:
            if any(other.values.get(name) == self.values.get(name) for other in siblings):
                self.values.pop(name, None)
            if any(other.as_root.get(name) == self.as_root.get(name) for other in siblings):
                self.as_root.pop(name, None)
        if self.as_root.get("devices.on-violation"):  # they would be all of the host's devices
            self.values.pop("devices.allow", None)
            self.as_root.pop("devices.allow", None)
        if self.as_root.get("gates.privileged"):
            self.as_root.pop("gates.allow-capabilities", None)
            self.as_root.pop("gates.allow-system-binds", None)

    def notes(self) -> list[str]:
        omitted = (
            f"The log left out {self.most_omitted} of its findings, so this may not admit all. "
            "Add it, start the container again, and ask again with --since."
        )
        notes = []
        if self.wants_any_device:
            notes.append(_ANY_DEVICE)
        if self.most_omitted:
            notes.append(omitted)
        if "reset" in self.values:
            notes.append(_RESET)
        return notes


def _risk_of(name: str, item: object) -> Risk | None:
    """Raises BadValue for what no policy would take."""
    if name == "reset":
        return None
    key = KEYS[name]
    key.parse(item)
    return key.risk(item) if key.risk else None


def _merge(values: Json, name: str, item: Any, is_list: bool) -> None:
    if is_list:
        if item not in values.setdefault(name, []):
            values[name].append(item)
    elif name not in values:
        values[name] = item
    elif KEYS[name].loosens(KEYS[name].parse(item), KEYS[name].parse(values[name])):
        values[name] = item  # of two values, the one that admits both


def suggest(lines: Iterable[Json], taken: set[str]) -> list[Json]:
    """Make a rule for each scope. `taken` has the names of the policy's own rules."""
    scopes: dict[Scope, _Needs] = {}
    for line in lines:
        scopes.setdefault((line["namespace"], line["container"]), _Needs()).add_line(line)
        taken.update(line.get("matched_rules") or ())
    rules = []
    for (namespace, container), needs in sorted(scopes.items(), key=lambda item: str(item[0])):
        is_sandbox = namespace and container is None
        siblings = (other for (n, c), other in scopes.items() if n == namespace and c is not None)
        needs.drop_superseded(list(siblings) if is_sandbox else [])
        rule = _rule((namespace, container), needs, taken)
        if any(rule[member] for member in ("values", "as_root", "unmet", "notes")):
            taken.add(rule["name"])
            rules.append(rule)
    return rules


def _rule(scope: Scope, needs: _Needs, taken: set[str]) -> Json:
    names = dict(zip(("namespace", "container"), scope, strict=True))
    given = {key: name for key, name in names.items() if name is not None}
    title = printable("/".join(given.values())).strip() or "outside Kubernetes"
    titles = (title if number == 1 else f"{title} ({number})" for number in count(1))
    rule: Json = {
        "name": next(one for one in titles if one not in taken),
        "match": {key: [literal(name)] for key, name in given.items()},
        "unless": {} if scope[0] else {"namespace": ["*"]},
        "values": needs.values,
        "unmet": sorted(needs.unmet),
        "as_root": needs.as_root,
        "notes": needs.notes(),
    }
    is_exact = all(can_be_written(name) and not is_cut_short(name) for name in given.values())
    if not is_exact and (needs.values or needs.as_root):
        rule |= {"values": {}, "as_root": {}, "notes": ["No rule can match its name exactly."]}
    return rule


def rule_lines(rules: list[Json]) -> Iterator[str]:
    if not rules:
        yield "# Nothing that was seen needs a rule."
        return
    yield "# Each rule admits what was seen, wanted or not. Read it before you add it."
    for rule in rules:
        yield ""
        if rule["unmet"]:
            yield printable(f"# No rule would admit {', '.join(rule['unmet'])} for {rule['name']}.")
        for note in rule["notes"]:
            yield from (f"# {line}" for line in textwrap.wrap(f"{rule['name']}: {note}", 98))
        if rule["values"] or rule["as_root"]:
            yield "[[rule]]"
            conditions = {key: rule[key] for key in ("name", "match", "unless") if rule[key]}
            for key, value in (conditions | rule["values"]).items():
                yield f"{key} = {toml_value(value)}"
        for key, value in rule["as_root"].items():
            yield from _commented_out(key, value, rule["values"].get(key))


def _commented_out(key: str, value: Any, active: list[Any] | None) -> Iterator[str]:
    """A key may appear only once in a rule, so this line has the active one's items too."""
    in_place = " in place of the line above with this key" if active else ""
    yield f"# {AS_ROOT}. Uncomment this{in_place} only if you mean that:"
    yield f"# {key} = {toml_value(active + value if active else value)}"
