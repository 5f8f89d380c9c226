"""Reads one CDI file, JSON or YAML, and holds it to the specification.

YAML's scalars get their types from the schema, as in Go: `name: 0` is the name "0".
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from ociwrap.base import yaml_tree
from ociwrap.base.errors import shorten
from ociwrap.base.spelling import nearest
from ociwrap.base.types import Json
from ociwrap.base.yaml_tree import Builder, Fault, Mapping, Pairs, Scalar, Sequence, Tree
from ociwrap.linux.devices import LARGEST_MAJOR, LARGEST_MINOR
from ociwrap.oci.cdi_names import is_device_name, is_kind
from ociwrap.oci.cdi_types import CdiDocument, CdiEdits
from ociwrap.oci.schema import HOOK_STAGES, INTEL_RDT

VERSIONS = ("0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0")
# Stands for the value of a key that is written twice, until its path is known.
_TWICE = Scalar("", False, 0)

# As in oci/schema.py. `dict` is a table of any names.
_U32 = range(1 << 32)
_EDITS = {
    "env": [str],
    "deviceNodes": [
        {
            "path!": str,
            "hostPath": str,
            "type": ("b", "c", "u", "p", ""),
            "major": range(LARGEST_MAJOR + 1),
            "minor": range(LARGEST_MINOR + 1),
            "fileMode": _U32,
            "permissions": str,
            "uid": _U32,
            "gid": _U32,
        }
    ],
    "netDevices": [{"hostInterfaceName!": str, "name!": str}],
    "mounts": [{"hostPath!": str, "containerPath!": str, "type": str, "options": [str]}],
    "hooks": [
        {"hookName!": HOOK_STAGES, "path!": str, "args": [str], "env": [str], "timeout": _U32}
    ],
    "intelRdt": INTEL_RDT,
    "additionalGids": [_U32],
}
FILE = {
    "cdiVersion!": str,
    "kind!": str,
    "annotations": dict,
    "devices!": [{"name!": str, "annotations": dict, "containerEdits": _EDITS}],
    "containerEdits": _EDITS,
}
# The version that brought each field, by the end of its path.
_SINCE = {
    ("mounts", "type"): "0.4.0",
    ("deviceNodes", "hostPath"): "0.5.0",
    ("", "annotations"): "0.6.0",
    ("devices", "annotations"): "0.6.0",
    ("containerEdits", "intelRdt"): "0.7.0",
    ("containerEdits", "additionalGids"): "0.7.0",
    ("containerEdits", "netDevices"): "1.1.0",
    ("intelRdt", "schemata"): "1.1.0",
    ("intelRdt", "enableMonitoring"): "1.1.0",
}


class BadFile(Exception):
    """A fault in a CDI file. Its message gives the field and the cause."""


def parse(data: bytes, is_json: bool) -> CdiDocument:
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise BadFile("not valid UTF-8; save it as UTF-8") from None
    converter = _Converter()
    document: CdiDocument = converter.convert(_read_tree(text, is_json), FILE, "", "")
    for path, cause in _faults(document, converter.needs):
        raise BadFile(f"{path} {cause}")
    return document


def _read_tree(text: str, is_json: bool) -> Tree | None:
    if is_json or text.lstrip().startswith("{"):
        try:
            return _json_tree(json.loads(text, object_pairs_hook=tuple, parse_float=str))
        except RecursionError:
            raise BadFile("nested too deeply") from None
        except ValueError as error:
            if is_json:
                raise BadFile(f"not valid JSON: {error}") from None
    builder = Builder(text, _fill)
    try:
        documents = [builder.build(start) for start in builder.documents()]
    except Fault as fault:
        raise BadFile(f"line {fault.line}: {fault}") from None
    return documents[0] if documents else None


def _json_tree(value: object) -> Tree:
    """JSON's parser tells no lines, so each is 0. A field's fault names its path instead."""
    if isinstance(value, tuple):
        mapping = Mapping(0)
        _fill(mapping, [(Scalar(key, False, 0), _json_tree(item)) for key, item in value])
        return mapping
    if isinstance(value, list):
        return Sequence(0, map(_json_tree, value))
    if isinstance(value, str):
        return Scalar(value, False, 0)
    return Scalar(json.dumps(value), True, 0)


def _fill(mapping: Mapping, pairs: Pairs) -> None:
    """A mapping's own field wins over a merged one, and a null is the same as no field."""
    merged: dict[str, Tree] = {}
    own: dict[str, Tree] = {}
    for key, value in pairs:
        if yaml_tree.is_merge(key):
            merged = yaml_tree.merged(key, value) | merged
        else:
            own[key.text] = _TWICE if key.text in own else value
    for name, value in (merged | own).items():
        if not yaml_tree.is_null(value):
            mapping[name] = value


class _Converter:
    def __init__(self) -> None:
        self.needs: list[tuple[str, str]] = []  # a path, and the version that it needs

    def convert(self, tree: Tree | None, shape: Any, path: str, parent: str) -> Any:
        if shape is dict or isinstance(shape, dict):
            return self._table(tree, shape, path, parent)
        if isinstance(shape, list):
            if not isinstance(tree, Sequence):
                raise BadFile(f"{path} must be a list")
            numbered = enumerate(tree)
            return [self.convert(item, shape[0], f"{path}[{at}]", parent) for at, item in numbered]
        if not isinstance(tree, Scalar):
            raise BadFile(f"{path} must be a single value")
        return _scalar(tree.text, shape, path)

    def _table(self, members: Tree | None, shape: Any, path: str, parent: str) -> Json:
        if not isinstance(members, Mapping):
            raise BadFile(f"{path or 'the file'} must be a table of fields")
        for name, value in members.items():
            _check_text(name, path)
            if value is _TWICE:
                raise BadFile(f"{_join(path, name)} appears twice; keep one")
        if shape is dict:
            return {key: self.convert(v, str, _join(path, key), "") for key, v in members.items()}
        fields = {name.removesuffix("!"): field for name, field in shape.items()}
        spellings = {name.lower(): name for name in fields}  # Go reads a name in any case
        table = {}
        for written, value in members.items():
            at, name = _join(path, written), spellings.get(written.lower(), written)
            if name in table:
                raise BadFile(f"{at} appears twice; keep one")
            if name not in fields:
                guess = nearest(name, fields)
                remedy = f'did you mean "{guess}"?' if guess else "remove it"
                raise BadFile(f"{at} is no field of CDI {VERSIONS[-1]}; {remedy}")
            table[name] = self.convert(value, fields[name], at, name)
            if table[name] and (parent, name) in _SINCE:
                self.needs.append((at, _SINCE[parent, name]))
        for name in shape:
            if name.endswith("!") and not table.get(name[:-1]):
                raise BadFile(f"{_join(path, name[:-1])} is missing or empty; fill it in")
        return table


def _join(path: str, name: str) -> str:
    return f"{path}.{shorten(name)}" if path else shorten(name)


def _scalar(text: str, shape: Any, path: str) -> object:
    if shape is bool:
        if text.lower() not in ("true", "false", "yes", "no"):
            raise BadFile(f"{path} must be true or false")
        return text.lower() in ("true", "yes")
    if isinstance(shape, range):
        found = re.fullmatch("0o?([0-7]{1,12})|(0x[0-9a-fA-F]{1,8}|0|[1-9][0-9]{0,11})", text)
        number = -1 if not found else int(found[1], 8) if found[1] else int(found[2], 0)
        if number not in shape:
            raise BadFile(f"{path} must be a whole number from 0 to {shape[-1]}")
        return number
    if isinstance(shape, tuple) and text not in shape:
        raise BadFile(f"{path} must be one of {', '.join(filter(None, shape))}")
    _check_text(text, path)
    return text


def _check_text(text: str, path: str) -> None:
    if re.search("[\0\ud800-\udfff]", text):
        raise BadFile(f"{path} holds a NUL or half a surrogate pair; remove it")


def _faults(document: CdiDocument, needs: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    version, kind = document["cdiVersion"].removeprefix("v"), document["kind"]
    if version not in VERSIONS:
        yield "cdiVersion", f'"{shorten(version)}" is not one of {", ".join(VERSIONS)}'
    if not is_kind(kind):
        yield "kind", f'"{shorten(kind)}" must be VENDOR/CLASS, as in "example.org/device"'
    if "." in kind.partition("/")[2]:
        needs.append(("kind", "0.6.0"))
    yield from _edit_faults(document.get("containerEdits", {}), "containerEdits", version)
    names = set()
    for index, device in enumerate(document["devices"]):
        path, name = f"devices[{index}]", device["name"]
        if not is_device_name(name):
            yield f"{path}.name", "must be letters and digits, with _ - . : only between them"
        if name in names:
            yield f"{path}.name", f'"{name}" is used twice; rename one'
        names.add(name)
        if name[0].isdigit():
            needs.append((f"{path}.name", "0.5.0"))
        if not any(device.get("containerEdits", {}).values()):
            yield f"{path}.containerEdits", "is missing or empty; every device needs an edit"
        yield from _edit_faults(device["containerEdits"], f"{path}.containerEdits", version)
    for path, needed in sorted(needs, key=lambda need: need[1], reverse=True):
        if version < needed:
            yield path, f"needs cdiVersion {needed}, and the file says {version}; raise it"


def _edit_faults(edits: CdiEdits, path: str, version: str) -> Iterator[tuple[str, str]]:
    yield from _variable_faults(edits.get("env", []), path)
    for index, node in enumerate(edits.get("deviceNodes", ())):
        at = f"{path}.deviceNodes[{index}]"
        for field in ("path", "hostPath"):
            if node.get(field) and not node[field].startswith("/"):
                yield f"{at}.{field}", "must be an absolute path"
        if (letters := node.get("permissions", "")) != "none" and set(letters) - set("rwm"):
            yield f"{at}.permissions", 'must be "none", or letters of rwm'
    for index, hook in enumerate(edits.get("hooks", ())):
        yield from _variable_faults(hook.get("env", []), f"{path}.hooks[{index}]")
        if not hook["path"].startswith("/"):
            yield f"{path}.hooks[{index}].path", "must be an absolute path"
    rdt = edits.get("intelRdt", {})
    name = rdt.get("closID", "")
    if name in (".", "..") or (name != "/" and re.search("[/\n]", name)):
        yield f"{path}.intelRdt.closID", 'must be a plain file name, or "/" for the root class'
    if version >= "1.1.0" and (rdt.get("enableCMT") or rdt.get("enableMBM")):
        yield f"{path}.intelRdt", "has a field that 1.1.0 dropped; use enableMonitoring"


def _variable_faults(variables: list[str], path: str) -> Iterator[tuple[str, str]]:
    for index, variable in enumerate(variables):
        if variable.find("=") < 1:
            yield f"{path}.env[{index}]", "must have the form NAME=VALUE"
