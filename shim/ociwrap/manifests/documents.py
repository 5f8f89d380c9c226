"""Reads YAML or JSON into trees that know their lines, as kubectl reads it.

A List's items are handed over one by one, so a whole cluster's pods are never in memory at once.
"""

import json
import re
from collections.abc import Generator, Iterator
from typing import Any

import yaml

from ociwrap.base import yaml_tree
from ociwrap.base.yaml_tree import Builder, Fault, Mapping, Pairs, Sequence, Tree

# Each document is parsed alone, so that a fault costs no other.
_NEXT_DOCUMENT = re.compile(r"\n(?=---(?:[\s#]|$))|\}\r?\n(?=\{)")
# To kubectl a comment needs no space here, and `cat` may have left a byte order mark.
_SEPARATOR = re.compile(r"\A---(.*\n?)\ufeff?")
_JSON_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_JSON_TOKEN = rf"[\s\d,:\[\]{{+\-.eE]++|{_JSON_STRING}|true|false|null"
# A JSON object, up to the brace after which JSON cannot go on. kubectl needs no --- after one.
_JSON_OBJECT = re.compile(
    rf"(?:\s|null)*+\{{(?:{_JSON_TOKEN}|\}}(?=\s*[,\]}}]))*+\}}(?!\s*[:#])\s*"
)
# JSON may write a character as two escapes, or half of one, which YAML does not allow.
_SURROGATES = re.compile(r"\\\\|(\\ud[89ab]\w\w\\ud[c-f]\w\w)|(\\ud[89a-f]\w\w)", re.IGNORECASE)
# A JSON string may hold these as they are. To YAML they are faults or line breaks.
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_BEFORE_COLON = re.compile(r'"([ \r]*+\n\s*+):')


def read_objects(text: str) -> Iterator[Tree | Fault]:
    """Yield each document, after those items of its list that name their own kind."""
    first_line = 1
    for document in _documents(text):
        try:
            yield from _read_document(document, first_line)
        except Fault as fault:
            is_template = re.search(r"\{\{[-\s]*[.$a-z]", document)
            hint = "; if it is a chart's template, pass the output of helm template instead"
            yield Fault(fault.line, f"{fault}{hint}") if is_template else fault
        first_line += document.count("\n")


def _documents(text: str) -> Iterator[str]:
    start = 0
    for end in (*(found.end() for found in _NEXT_DOCUMENT.finditer(text)), len(text)):
        while found := _JSON_OBJECT.match(text, start, end):
            # What follows may be YAML, whose first line needs its indentation.
            after = found.end()
            if (line_break := text.rfind("\n", text.rfind("}", start, after), after)) >= 0:
                after = line_break + 1
            yield _json_as_yaml(text[start:after])
            start = after
        document, start = text[start:end], end
        yield _SEPARATOR.sub(lambda found: "--- " + found[1], document, 1)


def _json_as_yaml(text: str) -> str:
    """Respell the little of JSON that is not YAML, and move nothing to another line."""
    nulls = text.count("null", 0, text.index("{"))  # jq prints one where it finds no object
    text = text.replace("null", "", nulls)
    text = _RAW_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\t", " "))
    return _BEFORE_COLON.sub(r'":\1', text)


def _joined_surrogates(found: re.Match[str]) -> str:
    if found[1]:
        return str(json.loads(f'"{found[1]}"'))
    return "\ufffd" if found[2] else found[0]


def _read_document(text: str, first_line: int) -> Iterator[Tree]:
    if re.match(r"\s*[{[]", text):
        text = _SURROGATES.sub(_joined_surrogates, text)
    builder = Builder(text, _fill, first_line)
    for start in builder.documents():
        if isinstance(start, yaml.SequenceStartEvent):
            rest = yield from _read_items(builder, start)
            yield rest
        elif isinstance(start, yaml.MappingStartEvent):
            yield from _read_object(builder, start)
        else:
            yield builder.build(start)


def _read_object(builder: Builder, start: Any) -> Iterator[Tree]:
    top = Mapping(builder.line_of(start))
    has_merged = False
    for key, event in builder.members(0):
        if key.text == "kind" and "kind" in top and not has_merged:
            cause = "a second kind would make kubectl drop the object above"
            raise Fault(key.line, f"{cause}; put a line of --- between the two")
        if key.text == "<<":
            has_merged = True
        if key.text == "items" and isinstance(event, yaml.SequenceStartEvent):
            top["items"] = yield from _read_items(builder, event)
        else:
            _fill(top, [(key, builder.build(event, 1))])
    yield top


def _read_items(builder: Builder, start: Any) -> Generator[Tree, None, Sequence]:
    """Yield the items that have a kind. Return those that need their list's, which may follow."""
    rest = Sequence(builder.line_of(start))
    for event in builder.items():
        item = builder.build(event, 2)
        builder.end_object()
        if isinstance(item, Mapping) and "kind" in item:
            yield item
        else:
            rest.append(item)
    return rest


def _fill(mapping: Mapping, pairs: Pairs) -> None:
    """For kubectl the later of two entries wins, even when the later one is a merge."""
    for key, value in pairs:
        if yaml_tree.is_merge(key):
            mapping.update(yaml_tree.merged(key, value))
        else:
            mapping[key.text] = value
