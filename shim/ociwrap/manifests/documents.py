"""Reads YAML or JSON into trees that know their lines, as kubectl reads it.

A List's items are handed over one by one, so a whole cluster's pods are never in memory at once.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import yaml

from ociwrap.base.errors import shorten

MAX_DEPTH = 200
MOST_VALUES = 500_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Each document is parsed alone, so that a fault costs no other. `jq` puts no --- between objects.
_NEXT_DOCUMENT = re.compile(r"\n(?=---(?:\s|$))|\}\r?\n(?=\{)")
# JSON may write a character as two escapes, which YAML does not allow.
_ESCAPED_PAIR = re.compile(r"\\\\|(\\ud[89ab]\w\w\\ud[c-f]\w\w)", re.IGNORECASE)
_TYPED_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "null"))


class Fault(Exception):
    """A fault in a manifest. Its message gives the cause and the remedy."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Scalar(NamedTuple):
    text: str
    is_bare: bool  # so it may be a number, a boolean or null
    line: int


class Mapping(dict[str, "Tree"]):
    __slots__ = ("line",)
    line: int


class Sequence(list["Tree"]):
    __slots__ = ("line",)
    line: int


Tree = Scalar | Mapping | Sequence
_Collection = TypeVar("_Collection", Mapping, Sequence)


def read_objects(text: str) -> Iterator[Tree | Fault]:
    """Yield each document, after those items of its list that name their own kind."""
    start, first_line = 0, 1
    for end in (*(found.end() for found in _NEXT_DOCUMENT.finditer(text)), len(text)):
        document = text[start:end]
        try:
            yield from _read_document(document, first_line)
        except Fault as fault:
            is_template = re.search(r"\{\{[-\s]*[.$a-z]", document)
            hint = "; if it is a chart's template, pass the output of helm template instead"
            yield Fault(fault.line, f"{fault}{hint}") if is_template else fault
        start, first_line = end, first_line + document.count("\n")


def _read_document(text: str, first_line: int) -> Iterator[Tree]:
    if re.match(r"\s*[{[]", text):
        text = _ESCAPED_PAIR.sub(lambda m: json.loads(f'"{m[1]}"') if m[1] else m[0], text)
    try:
        yield from _Builder(yaml.parse(text, _LOADER), first_line).objects()
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed only at the end, far from where it began.
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        is_at_end = marks and marks[0].line >= text.rstrip().count("\n") + 1
        line = first_line + (marks[-1 if is_at_end else 0].line if marks else 0)
        remedy = "check the indentation, quotes and brackets up to here, and use no tabs"
        raise Fault(line, f"not valid YAML or JSON: {error.problem}; {remedy}") from None
    except yaml.reader.ReaderError as error:
        line = first_line + text.encode().count(b"\n", 0, error.position)
        raise Fault(line, "holds a control character; remove it") from None


class _Builder:
    """Builds trees from the parser's events. PyYAML's own builder has no limit on depth."""

    def __init__(self, events: Iterator[Any], first_line: int) -> None:
        self._events, self._first_line = events, first_line
        self._anchors: dict[str, tuple[Tree, int]] = {}  # each with its number of values
        self._values = 0

    def objects(self) -> Iterator[Tree]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield from self._top(next(self._events))

    def _top(self, start: Any) -> Iterator[Tree]:
        if isinstance(start, yaml.SequenceStartEvent):
            rest = self._new(Sequence, start)
            yield from self._items(rest)
            yield rest
        elif isinstance(start, yaml.MappingStartEvent):
            top, has_merged = self._new(Mapping, start), False
            for key, event in self._members(0):
                if key.text == "kind" and "kind" in top and not has_merged:
                    cause = "a second kind would make kubectl drop the object above"
                    raise Fault(key.line, f"{cause}; put a line of --- between the two")
                has_merged |= key.text == "<<"
                if key.text == "items" and isinstance(event, yaml.SequenceStartEvent):
                    top["items"] = rest = self._new(Sequence, event)
                    yield from self._items(rest)
                else:
                    _put(top, key, self._build(event, 1))
            yield top
        else:
            yield self._build(start, 0)

    def _items(self, rest: Sequence) -> Iterator[Tree]:
        """Leave in `rest` the items that need their list's kind, which may come after them."""
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            item, self._values = self._build(event, 2), 0
            if isinstance(item, Mapping) and "kind" in item:
                yield item
            else:
                rest.append(item)

    def _members(self, depth: int) -> Iterator[tuple[Scalar, Any]]:
        """Yield each key with the event that starts its value, which the caller must build."""
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._build(event, depth + 1)
            if not isinstance(key, Scalar):
                raise Fault(key.line, "a key must be plain text; put it in quotes")
            yield key, next(self._events)

    def _build(self, event: Any, depth: int) -> Tree:
        line, before = self._first_line + event.start_mark.line, self._values
        self._values += 1
        tree: Tree
        if type(event) is yaml.ScalarEvent:
            is_bare = event.tag in _TYPED_TAGS if event.tag else not event.style
            tree = Scalar(event.value, is_bare, line)
        elif type(event) is yaml.AliasEvent:
            tree = self._follow(event.anchor or "", line)
        elif depth >= MAX_DEPTH:
            raise Fault(line, f"is nested more than {MAX_DEPTH} levels deep; flatten it")
        elif type(event) is yaml.MappingStartEvent:
            tree = mapping = self._new(Mapping, event)
            for key, start in self._members(depth):
                _put(mapping, key, self._build(start, depth + 1))
        else:
            tree = sequence = self._new(Sequence, event)
            while not isinstance(start := next(self._events), yaml.SequenceEndEvent):
                sequence.append(self._build(start, depth + 1))
        if self._values > MOST_VALUES:
            cause = f"this object has more than {MOST_VALUES:,} values, with its aliases expanded"
            raise Fault(line, f"{cause}; split it")
        if event.anchor and type(event) is not yaml.AliasEvent:
            self._anchors[event.anchor] = tree, self._values - before
        return tree

    def _follow(self, anchor: str, line: int) -> Tree:
        if anchor not in self._anchors:
            remedy = "define it above, in the same document and outside the alias's own parents"
            raise Fault(line, f"the anchor &{shorten(anchor)} is not defined; {remedy}")
        tree, size = self._anchors[anchor]
        self._values += size - 1
        return tree

    def _new(self, kind: type[_Collection], event: Any) -> _Collection:
        made = kind()
        made.line = self._first_line + event.start_mark.line
        return made


def _put(mapping: Mapping, key: Scalar, value: Tree) -> None:
    """For kubectl the later of two entries wins, even when the later one is a merge."""
    if key.text != "<<" or not key.is_bare:
        mapping[key.text] = value
        return
    for merged in reversed(value) if isinstance(value, Sequence) else [value]:
        if not isinstance(merged, Mapping):
            raise Fault(key.line, "<< merges only mappings; name the anchor of one")
        mapping.update(merged)
