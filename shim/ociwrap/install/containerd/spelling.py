"""Which key containerd takes for a setting. It accepts several spellings, and a file may mix them.

`config dump` settles that for everything but a handler's options. It prints those as they are
written, and they are decoded only when a pod starts.
"""

from collections.abc import Iterable

from ociwrap.base.types import Json
from ociwrap.install.dumps import merged
from ociwrap.install.program import is_ociwrap
from ociwrap.install.toml_config import KeyPath, table_at

PROGRAM = "options", "BinaryName"
DRIVER = "options", "SystemdCgroup"
_RUNC_OPTIONS = (
    "BinaryName",
    "CriuImagePath",
    "CriuPath",
    "CriuWorkPath",
    "IoGid",
    "IoUid",
    "NoNewKeyring",
    "NoPivotRoot",
    "Root",
    "ShimCgroup",
    "SystemdCgroup",
    "TaskApiAddress",
    "TaskApiVersion",
)
# Of the parts of plugins.ID.containerd.runtimes.NAME.options.OPTION, those whose case is free.
_CASELESS_DEPTHS = (0, 2, 3, 5)


def spellings(keys: Iterable[str], name: str) -> list[str]:
    return [key for key in keys if key.lower() == name.lower()]


def read_options(options: Json, is_containerd_1: bool) -> Json:
    """Return the options of a runc handler as a pod gets them, each under its usual name."""
    read = dict(options)
    for name in _RUNC_OPTIONS:
        for key in spellings(options, name):
            del read[key]
        if winner := _winning_key(options, name, is_containerd_1):
            read[name] = options[winner]
    return read


def _winning_key(options: Json, name: str, is_containerd_1: bool) -> str | None:
    if is_containerd_1:  # it tries four spellings in turn, and knows no others
        tried = name, name.lower(), name.upper(), name[0].lower() + name[1:]
        return next((key for key in tried if key in options), None)
    # containerd 2 sorts the keys, and then assigns each one that matches in any case.
    return max(spellings(options, name), default=None)


def keys_naming_ociwrap(handler: Json) -> list[str]:
    """List the spellings of a handler's BinaryName that name ociwrap, whether they win or not."""
    options = table_at(handler, ("options",))
    return [key for key in spellings(options, PROGRAM[1]) if is_ociwrap(options[key])]


def in_usual_case(table: Json, depth: int = 0) -> Json:
    """Return a file's table for reading, with `Imports` as `imports`, and so on."""
    if depth > max(_CASELESS_DEPTHS):
        return table
    result: Json = {}
    for key, value in table.items():
        name = key.lower() if depth in _CASELESS_DEPTHS else key
        inner = in_usual_case(value, depth + 1) if isinstance(value, dict) else value
        result = merged(result, {name: inner})
    return result


def as_spelt_in(table: Json, keys: KeyPath) -> KeyPath:
    """Return the path to edit in a file, which may spell some of these keys in another case."""
    spelt = []
    for depth, key in enumerate(keys):
        is_caseless = depth in _CASELESS_DEPTHS
        spelt.append(max(spellings(table, key), default=key) if is_caseless else key)
        table = table_at(table, (spelt[-1],))
    return tuple(spelt)
