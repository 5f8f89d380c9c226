"""Edits an engine's TOML file, and keeps its comments and layout."""

import copy
import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from ociwrap.errors import Failure

Table = dict[str, Any]
KeyPath = tuple[str, ...]
_BOM = "\ufeff"


def parse(text: str | None, path: Path) -> Table:
    try:
        return tomllib.loads((text or "").removeprefix(_BOM))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise Failure(f"{path}: not valid TOML: {error}; repair it first") from None


def table_at(table: Table, keys: KeyPath) -> Table:
    for key in keys:
        table = table[key] if isinstance(table.get(key), dict) else {}
    return table


def edited(text: str | None, path: Path, edits: dict[KeyPath, Any]) -> str:
    """A value of None removes its key, and the tables that this leaves empty."""
    before = parse(text, path)
    expected = copy.deepcopy(before)
    document = tomlkit.parse((text or "").removeprefix(_BOM))
    for keys, value in edits.items():
        if table_at(expected, keys[:-1]).get(keys[-1]) != value:
            _apply(expected, keys, value)
            _apply(document, keys, value)
    if expected == before:
        return text or ""
    result = tomlkit.dumps(document)
    if "\r\n" in (text or ""):
        result = result.replace("\r\n", "\n").replace("\n", "\r\n")
    try:
        is_faithful = tomllib.loads(result) == expected
    except tomllib.TOMLDecodeError:
        is_faithful = False
    if not is_faithful:
        raise Failure(
            f"{path} has a layout that cannot be edited safely; give each table a [header]"
        )
    return _BOM * (text or "").startswith(_BOM) + result


def _apply(table: Any, keys: KeyPath, value: Any) -> None:
    key, *rest = keys
    if not rest and value is None:
        del table[key]
    elif not rest:
        table[key] = value
    elif key in table:
        _apply(table[key], tuple(rest), value)
        if not table[key]:
            del table[key]
    else:
        for inner in reversed(rest):
            value = {inner: value}
        table[key] = value
