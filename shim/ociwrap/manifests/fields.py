"""A manifest's fields, typed as the API server types them, each with its path and line."""

import math
import re
from fractions import Fraction

from ociwrap.base.errors import shorten
from ociwrap.base.units import LARGEST_INT64
from ociwrap.base.yaml_tree import Fault, Mapping, Scalar, Sequence, Tree, is_null

# kubectl reads YAML 1.1.
_BOOLEANS = {
    spelling: meaning
    for meaning, words in ((True, ("y", "yes", "on", "true")), (False, ("n", "no", "off", "false")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_DECIMAL = r"[-+]?(?:[0-9]{1,60}(?:\.[0-9]{0,60})?|\.[0-9]{1,60})"
_EXPONENT = r"[eE][-+]?[0-9]{1,2}"
_OCTAL = re.compile(r"[-+]?0[0-7]{1,60}")
_PREFIXED = re.compile(r"[-+]?0(?:x[0-9a-fA-F]{1,16}|o[0-7]{1,22}|b[01]{1,64})")
_NUMBER = re.compile(f"{_DECIMAL}(?:{_EXPONENT})?")
_QUANTITY = re.compile(f"({_DECIMAL})(?:([KMGTPE]i|[numkMGTPE])|({_EXPONENT}))?")
_LARGEST_ID = (1 << 31) - 1


class Field:
    """A place in an object, which may be absent. Reading it as the wrong type raises Fault."""

    __slots__ = ("_tree", "line", "path")

    def __init__(self, tree: Tree | None, path: str = "", line: int = 1) -> None:
        self._tree = None if is_null(tree) else tree
        self.path = path
        self.line = line if tree is None else tree.line

    def __bool__(self) -> bool:
        return self._tree is not None

    def __getitem__(self, key: str) -> "Field":
        return Field(self._mapping().get(key), f"{self.path}.{key}".lstrip("."), self.line)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._tree, Mapping)

    @property
    def is_list(self) -> bool:
        return isinstance(self._tree, Sequence)

    @property
    def is_text(self) -> bool:
        return isinstance(self._value(), str)

    def as_top(self) -> "Field":
        """Make this the start of the paths below it, as a list's item is."""
        return Field(self._tree, "", self.line)

    def fault(self, cause: str) -> Fault:
        return Fault(self.line, f"{shorten(self.path) or 'the object'} {cause}")

    def required(self, hint: str = "") -> "Field":
        if not self or self._tree == [] or (isinstance(self._tree, Scalar) and not self._tree.text):
            raise self.fault(f"is missing; add it, or check its indentation{hint}")
        return self

    def _mapping(self) -> dict[str, Tree]:
        if self._tree is not None and not isinstance(self._tree, Mapping):
            raise self.fault("must be a mapping of names to values; check its indentation")
        return self._tree or {}

    def children(self) -> dict[str, "Field"]:
        """Read a mapping whose keys are the names of fields."""
        return {key: self[key] for key in self._mapping()}

    def members(self) -> dict[str, "Field"]:
        """Read a mapping whose keys are the author's own."""
        if any("\0" in key for key in self._mapping()):
            raise self.fault("has a key with a NUL character; remove it")
        return {
            key: Field(value, f"{self.path}[{key}]", self.line)
            for key, value in self._mapping().items()
        }

    def items(self) -> list["Field"]:
        if self._tree is not None and not isinstance(self._tree, Sequence):
            raise self.fault('must be a list; start each item with "- "')
        return [Field(item, f"{self.path}[{at}]") for at, item in enumerate(self._tree or ())]

    def _value(self) -> object:
        tree = self._tree
        if not isinstance(tree, Scalar):
            return tree
        if not tree.is_bare:
            return tree.text
        if tree.text[0] not in "+-.0123456789":
            return _BOOLEANS.get(tree.text, tree.text)
        digits = tree.text.replace("_", "")
        if _OCTAL.fullmatch(digits) or _PREFIXED.fullmatch(digits):
            return Fraction(int(digits, 8 if _OCTAL.fullmatch(digits) else 0))
        return Fraction(digits) if _NUMBER.fullmatch(digits) else tree.text

    def text(self) -> str:
        """Read a string, or "" if it is absent. No fault repeats it, since it may be a secret."""
        value = self._value()
        if value is not None and not isinstance(value, str):
            raise self.fault("must be a string; put it in quotes")
        if value and "\0" in value:
            raise self.fault("holds a NUL character; remove it")
        return value or ""

    def choice(self, *allowed: str) -> str:
        if (text := self.text()) and text not in allowed:
            raise self.fault(f"must be one of {', '.join(allowed)}")
        return text

    def flag(self) -> bool | None:
        value = self._value()
        if value is not None and not isinstance(value, bool):
            raise self.fault("must be true or false, without quotes")
        return value

    def id(self) -> int | None:
        """Read a uid or a gid."""
        if (value := self._value()) is None:
            return None
        if not (isinstance(value, Fraction) and value % 1 == 0 and 0 <= value <= _LARGEST_ID):
            raise self.fault(f"must be a whole number from 0 to {_LARGEST_ID}, without quotes")
        return int(value)

    def quantity(self, parts: int = 1) -> int:
        """Read a quantity in so many parts of its unit, rounded up. An absent one is 0."""
        value = self._value() if self else Fraction(0)
        if isinstance(value, str) and (found := _QUANTITY.fullmatch(value.strip())):
            value = Fraction(found[1] + (found[3] or "")) * _multiplier(found[2] or " ")
        if not isinstance(value, Fraction) or value < 0:
            raise self.fault("must be a quantity, such as 2, 500m, 1G or 512Mi")
        return min(math.ceil(value * parts), LARGEST_INT64)


def _multiplier(suffix: str) -> Fraction:
    if suffix.endswith("i"):
        return Fraction(1024) ** " KMGTPE".index(suffix[0])
    return Fraction(1000) ** ("num kMGTPE".index(suffix) - 3)
