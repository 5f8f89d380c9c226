"""Builds trees that know their lines from YAML, and leaves each scalar's type to the reader.

PyYAML's own builder limits neither the depth of a tree nor what its aliases expand to.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import yaml

from ociwrap.base.errors import shorten

MAX_DEPTH = 200
_MOST_VALUES = 500_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_TYPED_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "null"))


class Fault(Exception):
    """A fault at a line of a file. Its message gives the cause and the remedy."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Scalar(NamedTuple):
    text: str
    is_bare: bool  # so it may be a number, a boolean or null
    line: int


class Mapping(dict[str, "Tree"]):
    __slots__ = ("line",)

    def __init__(self, line: int) -> None:
        self.line = line


class Sequence(list["Tree"]):
    __slots__ = ("line",)

    def __init__(self, line: int, items: Iterable["Tree"] = ()) -> None:
        super().__init__(items)
        self.line = line


Tree = Scalar | Mapping | Sequence
Pairs = list[tuple[Scalar, Tree]]


def is_null(tree: Tree | None) -> bool:
    return isinstance(tree, Scalar) and tree.is_bare and tree.text in _NULLS


def tree_of(value: object) -> Tree:
    """Make the tree of decoded JSON, which knows no lines."""
    if isinstance(value, str):
        return Scalar(value, False, 1)
    if isinstance(value, dict):
        mapping = Mapping(1)
        for key, member in value.items():
            mapping[key] = tree_of(member)
        return mapping
    if isinstance(value, list):
        return Sequence(1, map(tree_of, value))
    return Scalar("null" if value is None else str(value), True, 1)


def is_merge(key: Scalar) -> bool:
    return key.text == "<<" and key.is_bare


def merged(key: Scalar, value: Tree) -> dict[str, Tree]:
    """Join the mappings that a `<<` names. The earlier of two wins."""
    members: dict[str, Tree] = {}
    for mapping in reversed(value) if isinstance(value, Sequence) else [value]:
        if not isinstance(mapping, Mapping):
            raise Fault(key.line, "<< merges only mappings; name the anchor of one")
        members.update(mapping)
    return members


def _parse(text: str, first_line: int) -> Iterator[Any]:
    try:
        yield from yaml.parse(text, _LOADER)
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


class Builder:
    """Walks a text's events. Each event that it yields starts a value, which the caller builds.

    `fill` puts a mapping's pairs into it, since programs differ on repeated keys and on merges.
    """

    def __init__(self, text: str, fill: Callable[[Mapping, Pairs], None], line: int = 1) -> None:
        self._events = _parse(text, line)
        self._fill = fill
        self._first_line = line
        self._anchors: dict[str, tuple[Tree, int]] = {}  # each with its number of values
        self._values = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield next(self._events)

    def items(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            yield event

    def members(self, depth: int) -> Iterator[tuple[Scalar, Any]]:
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self.build(event, depth + 1)
            if not isinstance(key, Scalar):
                raise Fault(key.line, "a key must be plain text; put it in quotes")
            yield key, next(self._events)

    def line_of(self, event: Any) -> int:
        line: int = event.start_mark.line
        return self._first_line + line

    def end_object(self) -> None:
        """Count the values of what follows as those of another object."""
        self._values = 0

    def build(self, event: Any, depth: int = 0) -> Tree:
        line, before = self.line_of(event), self._values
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
            pairs = [(key, self.build(start, depth + 1)) for key, start in self.members(depth)]
            tree = Mapping(line)
            self._fill(tree, pairs)
        else:
            tree = Sequence(line, [self.build(start, depth + 1) for start in self.items()])
        if self._values > _MOST_VALUES:
            cause = f"this object has more than {_MOST_VALUES:,} values, with its aliases expanded"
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
