"""Lines that can only have been meant to tighten, and that do nothing.

They fail `policy check`, and keep a new policy off a node. They do not keep a policy from loading,
so a node that has one goes on starting containers.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ociwrap.base.globs import is_pattern
from ociwrap.linux.capabilities import REACH_THE_NODE, REACH_THROUGH, UNASKED
from ociwrap.policy.key_kinds import AllowListKey, ListKey, TableKey
from ociwrap.policy.keys import KEYS
from ociwrap.policy.layers import Entry, Layer, RuleLayer
from ociwrap.policy.loader import LoadedPolicy
from ociwrap.policy.loosening import by_glob, by_path
from ociwrap.policy.names import BUILT_INS
from ociwrap.policy.select import is_about_pods, with_change
from ociwrap.policy.toml_text import toml_value

_PRIVILEGED = {*REACH_THE_NODE, *(name for names in REACH_THROUGH.values() for name in names)}
# An open `gates.privileged` opens these too.
_LESSER_GATES = ("gates.system-binds", "gates.writable-cgroups")
# These hold in audit mode, and so in an exempt namespace. The limits on GPUs do not.
_TABLES_OF_REQUESTS = ("nvidia.", "cdi.", "devices.keep-allocated")

_OR_DELETE = "delete the line if it was only to allow that"

# The first entry of a policy's line, and what is wrong with that line.
_Fault = tuple[Entry, str]


def useless_lines(loaded: LoadedPolicy) -> list[str]:
    """Give the place of each, the cause, and the lines that would do what it was meant to."""
    faults: list[_Fault] = []
    top: Any = loaded.compile()["settings"]
    closes_privilege = any(
        r.change()["values"].get("gates.privileged") is False for r in loaded.rules
    )
    inherited: Any = {name: key.empty() for name, key in KEYS.items()}
    for file in loaded.files:
        if file.document.name not in BUILT_INS:
            faults += _of_layer(file.layer, inherited)
            if top["gates.privileged"] and not closes_privilege:
                # A file may repeat a gate as it inherits it, as `policy show` does.
                faults += _of_lesser_gates(e for e in file.layer.entries if tightens(e, inherited))
        inherited = with_change(inherited, file.layer.change())
    earlier = _EarlierRules(top)
    for rule in loaded.rules:
        inherited = earlier.certain_for(rule)
        faults += _of_layer(rule, inherited)
        faults += _of_reach(rule, top)
        is_privileged = rule.change()["values"].get(
            "gates.privileged", inherited["gates.privileged"]
        )
        if is_privileged and not closes_privilege:
            faults += _of_lesser_gates(rule.entries)
        earlier.add(rule)
    by_line = {(entry.place, entry.key): cause for entry, cause in reversed(faults)}
    return [
        f"{place}: {key} has no effect: {cause}"
        for (place, key), cause in reversed(by_line.items())
    ]


def tightens(entry: Entry, settings: Any) -> bool:
    key, before = KEYS[entry.key], settings[entry.key]
    if entry.value is None:  # an empty list
        return not key.restricts and before != []
    if isinstance(key, AllowListKey):
        return before is None
    if before is None or isinstance(key, ListKey | TableKey):
        return key.restricts
    return bool(before != entry.value and key.loosens(before, entry.value))


def _lines(layer: Layer) -> dict[str, list[Entry]]:
    lines = defaultdict(list)
    for entry in layer.entries:
        lines[entry.key].append(entry)
    return lines


def _of_layer(layer: Layer, inherited: Any) -> Iterator[_Fault]:
    own = with_change(inherited, layer.change())
    for name, line in _lines(layer).items():
        items, written = [one.value for one in line], toml_value([one.written for one in line])
        if items == [None]:
            continue
        if name == "gates.allow-capabilities" and _PRIVILEGED.isdisjoint(items):
            cause = "it only excepts capabilities that count as privileged, and refuses none"
            lines = f'defaults.drop-capabilities = ["ALL"] and gates.only-capabilities = {written}'
            if inherited["gates.only-capabilities"]:
                lines = f'reset = ["gates.only-capabilities"], {lines}'
            yield line[0], f"{cause}; {_OR_DELETE}, or to allow only these, write {lines}"
        elif name == "defaults.drop-capabilities" and {"ALL", *UNASKED}.isdisjoint(items):
            cause = "a default drops only the capabilities that engines give unasked"
            yield line[0], f"{cause}; write force.drop-capabilities = {written}"
        elif name not in layer.cleared and _is_a_part_of(name, items, inherited[name] or []):
            cause = "it is added to the inherited list, which already allows this and more"
            lines = f'reset = ["{name}"]'
            if name == "gates.only-capabilities" and "ALL" not in own["defaults.drop-capabilities"]:
                lines += ' and defaults.drop-capabilities = ["ALL"]'  # engines give some unasked
            yield line[0], f"{cause}; {_OR_DELETE}, or to allow only this, write {lines} beside it"
        elif name == "gates.allow-ro-binds" and _are_writable(items, own):
            cause = "gates.allow-rw-binds lets the same be bound writable"
            remedy = 'write reset = ["gates.allow-rw-binds"], and list only what may be written'
            yield line[0], f"{cause}; to keep it read-only, {remedy}"


def _is_a_part_of(name: str, items: list[Any], inherited: list[Any]) -> bool:
    """Test whether a list adds nothing, and leaves something out. Repeating it all is harmless."""
    if not (includes := KEYS[name].includes):
        return False

    def are_in(some: list[Any], others: list[Any]) -> bool:
        return all(any(includes(other, one) for other in others) for one in some)

    return are_in(items, inherited) and not are_in(inherited, items)


def _are_writable(paths: list[str], settings: Any) -> bool:
    writable = settings["gates.allow-rw-binds"] or []
    return all(any(by_path(wider, path) for wider in writable) for path in paths)


def _of_lesser_gates(entries: Iterable[Entry]) -> Iterator[_Fault]:
    cause = "an open gates.privileged admits the same"
    for entry in entries:
        if entry.key in _LESSER_GATES and entry.value is False:
            yield entry, f"{cause}; keep the line, and write gates.privileged = false beside it"


def _of_reach(rule: RuleLayer, top: Any) -> Iterator[_Fault]:
    """Find what a rule tightens for containers that it cannot reach."""
    enforcing = [one for one in rule.entries if (one.key, one.value) == ("mode", "enforce")]
    tightening = enforcing + [entry for entry in rule.entries if tightens(entry, top)]
    if not top["kubernetes"] and any(map(is_about_pods, rule.match)):
        cause = "its rule never matches while kubernetes = false; write kubernetes = true"
        yield from ((entry, f"{cause}, or match on annotations") for entry in tightening[:1])
        return
    if not all(rule.match.values()):
        cause = 'its rule never matches, since a list is empty; fill it in, or write ["*"]'
        yield from ((entry, cause) for entry in tightening[:1])
        return
    named, exempt = rule.match.get("namespace", []), top["exempt-namespaces"]
    spared = [name for name in named if any(by_glob(pattern, name) for pattern in exempt)]
    only_reports = any((one.key, one.value) == ("mode", "audit") for one in rule.entries)
    if not spared or only_reports:
        return
    if spared != named:  # it does hold for the others
        tightening = enforcing
    kept = [pattern for pattern in exempt if not any(by_glob(pattern, name) for name in spared)]
    lines = f"exempt-namespaces = {toml_value(kept)}"
    lines = f'reset = ["exempt-namespaces"] and {lines}' if kept else lines
    cause = f"{spared[0]} is exempt, and so always in audit mode; to hold it to this, write {lines}"
    for entry in [one for one in tightening if not _holds_in_audit_mode(one.key)][:1]:
        yield entry, f"{cause} at the top of the policy"


def _holds_in_audit_mode(name: str) -> bool:
    is_a_limit = KEYS[name].restricts or isinstance(KEYS[name], AllowListKey)
    return name.startswith("audit.") or (name.startswith(_TABLES_OF_REQUESTS) and not is_a_limit)


class _EarlierRules:
    """Finds what the rules before one are sure to have granted to all that it matches."""

    def __init__(self, top: Any) -> None:
        self._top = top
        self._count = 0
        # By each namespace that they name outright, or else by None. A policy may have thousands.
        self._rules: dict[str | None, list[tuple[int, RuleLayer]]] = defaultdict(list)
        self._ever_cleared: set[str] = set()

    def add(self, rule: RuleLayer) -> None:
        self._count += 1
        for namespace in _namespaces(rule):
            self._rules[namespace].append((self._count, rule))
        self._ever_cleared.update(rule.cleared)

    def certain_for(self, rule: RuleLayer) -> Any:
        settings, namespaces = self._top, _namespaces(rule)
        near = dict(one for name in {None, *namespaces} for one in self._rules[name])
        for _, earlier in sorted(near.items()):
            if _always_precedes(earlier, rule):
                settings = with_change(settings, earlier.change())
            else:  # it may hold, and then this rule may be giving back what that one took
                settings = with_change(settings, {"reset": earlier.cleared, "values": {}})
        if None in namespaces:  # its globs may match any of the others
            settings = with_change(settings, {"reset": list(self._ever_cleared), "values": {}})
        return settings


def _namespaces(rule: RuleLayer) -> list[str | None]:
    named = rule.match.get("namespace", [])
    return [None] if not named or any(map(is_pattern, named)) else [*named]


def _always_precedes(earlier: RuleLayer, rule: RuleLayer) -> bool:
    def is_implied(condition: str, patterns: list[str]) -> bool:
        own = rule.match.get(condition)
        return bool(own) and all(any(by_glob(wide, one) for wide in patterns) for one in own or ())

    return not earlier.unless and all(is_implied(*pair) for pair in earlier.match.items())
