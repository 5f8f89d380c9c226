"""A JSON Schema of the policy, for editors. It is made from the loader's own table of keys.

It knows names, shapes and choices. `policy check` knows the rest.
"""

from ociwrap.base.types import Json
from ociwrap.oci.schema import HOOK_STAGES
from ociwrap.policy import values
from ociwrap.policy.hook_values import FIELDS, hook
from ociwrap.policy.key_kinds import Key, ListKey, TableKey
from ociwrap.policy.keys import KEYS
from ociwrap.policy.layers import (
    ALIASES,
    CONDITION_TABLES,
    CONDITIONS,
    FILE_KEYS,
    RULE_KEYS,
    VERSION,
)
from ociwrap.policy.names import BUILT_INS

_SCALAR = {"type": ["string", "number"]}


def policy_schema() -> Json:
    facts = {name: _listed(_SCALAR) for name in CONDITIONS}
    conditions = _table(facts | {name: {"type": "object"} for name in CONDITION_TABLES})
    own = {"name": {"type": "string"}, "match": conditions, "unless": conditions}
    rule = _layer(own, RULE_KEYS, with_defaults=False)
    top = {
        "version": {"const": VERSION},
        "extends": {"type": "string", "examples": list(BUILT_INS), "default": "default"},
        "rule": {"type": "array", "items": rule | {"required": ["name"]}},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "ociwrap policy",
        **_layer(top, FILE_KEYS, with_defaults=True),
    }


def _layer(own: Json, keys: dict[str, Key], with_defaults: bool) -> Json:
    layer = _table(own | {"reset": _listed({"type": "string"})})
    for name, key in (keys | {alias: KEYS[name] for alias, name in ALIASES.items()}).items():
        *tables, last = name.split(".")
        table = layer
        for part in tables:
            table = table["properties"].setdefault(part, _table({}))
        table["properties"][last] = _shape(key) | {"description": key.meaning}
        has_default = name in keys and key.default is not None and not isinstance(key, ListKey)
        if with_defaults and has_default:
            table["properties"][last]["default"] = key.default
    return layer


def _shape(key: Key) -> Json:
    item: Json = dict(_SCALAR)
    if key.parse is values.boolean:
        item = {"type": "boolean"}
    elif isinstance(key.parse, values.choice):
        item = {"enum": list(key.parse.allowed)}
    elif key.parse is hook:
        item = _table({field: {} for field in FIELDS} | {"stage": {"enum": list(HOOK_STAGES)}})
        item["required"] = ["stage", "path"]
    elif key.parse is values.log_file:
        item = {"type": ["string", "boolean"]}
    if isinstance(key, TableKey):
        return {"type": ["object", "array", "string"]}
    return _listed(item) if isinstance(key, ListKey) else item


def _listed(item: Json) -> Json:
    return {"anyOf": [{"type": "array", "items": item}, item]}


def _table(properties: Json) -> Json:
    return {"type": "object", "properties": properties, "additionalProperties": False}
