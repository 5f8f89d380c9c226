"""The effective policy as one TOML file that loads to the same thing, with each value's origin."""

from collections.abc import Iterator

from ociwrap.policy.key_kinds import ListKey
from ociwrap.policy.keys import KEYS
from ociwrap.policy.layers import VERSION, Entry, Layer
from ociwrap.policy.loader import LoadedPolicy
from ociwrap.policy.toml_text import toml_key, toml_value

# A line of TOML, and where its value was written, if it has one.
Line = tuple[str, str]


def policy_lines(loaded: LoadedPolicy) -> Iterator[Line]:
    chain = ", over ".join(file.document.label for file in reversed(loaded.files))
    yield f"# {chain}", ""
    yield f"version = {VERSION}", ""
    yield from _layer_lines([file.layer for file in loaded.files], "")
    for rule in loaded.rules:
        yield "", ""
        yield "[[rule]]", str(rule.place)
        yield f"name = {toml_value(rule.name)}", ""
        for key, conditions in (("match", rule.match), ("unless", rule.unless)):
            for condition, patterns in conditions.items():
                dotted = ".".join(map(toml_key, condition.split(".", 1)))
                yield f"{key}.{dotted} = {toml_value(patterns)}", ""
        yield from _layer_lines([rule], "rule.")


def policy_json(loaded: LoadedPolicy) -> dict[str, object]:
    def entries(layers: list[Layer]) -> list[dict[str, object]]:
        return [
            {"key": key, "name": entry.name, "value": entry.written, "origin": str(entry.place)}
            for key, effective in _effective_entries(layers).items()
            for entry in effective
        ]

    return {
        "policy": loaded.name,
        "policy_hash": loaded.compile()["hash"],
        "files": [file.document.label for file in loaded.files],
        "values": entries([file.layer for file in loaded.files]),
        "rules": [
            {
                "name": rule.name,
                "match": rule.match,
                "unless": rule.unless,
                "reset": rule.reset,
                "values": entries([rule]),
            }
            for rule in loaded.rules
        ],
    }


def _layer_lines(layers: list[Layer], prefix: str) -> Iterator[Line]:
    effective = _effective_entries(layers)
    reset = [key for layer in layers for key in layer.reset]
    # A list that was emptied and then filled again is shown without its [].
    reset += [key for key, entries in effective.items() if entries[0].value is None and entries[1:]]
    if reset:
        yield f"reset = {toml_value(list(dict.fromkeys(reset)))}", ""
    section = ""
    for key in KEYS:
        table = key.rpartition(".")[0]
        if effective.get(key) and table != section:
            section = table
            yield "", ""
            yield f"[{prefix}{table}]", ""
        yield from _key_lines(key, key.removeprefix(f"{table}."), effective.get(key, []))


def _effective_entries(layers: list[Layer]) -> dict[str, list[Entry]]:
    effective: dict[str, dict[object, Entry]] = {}
    for layer in layers:
        for key in layer.cleared:
            effective.pop(key, None)
        for entry in layer.entries:
            entries = effective.setdefault(entry.key, {})
            identity = repr(entry.value) if isinstance(KEYS[entry.key], ListKey) else entry.name
            entries.pop(identity, None)
            entries[identity] = entry
    return {key: list(entries.values()) for key, entries in effective.items()}


def _key_lines(key: str, name: str, entries: list[Entry]) -> Iterator[Line]:
    is_list = isinstance(KEYS[key], ListKey)
    if len(entries) > 1:
        entries = [entry for entry in entries if entry.value is not None]
    if is_list and len(entries) > 1:
        yield f"{name} = [", ""
        yield from ((f"  {toml_value(entry.written)},", str(entry.place)) for entry in entries)
        yield "]", ""
        return
    for entry in entries:
        member = "" if entry.name is None else f".{toml_key(entry.name)}"
        written = [entry.written] if is_list and entry.value is not None else entry.written
        yield f"{name}{member} = {toml_value(written)}", str(entry.place)
