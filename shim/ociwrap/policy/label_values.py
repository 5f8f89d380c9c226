"""The keys and values of a namespace's labels. One that Kubernetes forbids would never match."""

import re

from ociwrap.base.errors import shorten
from ociwrap.policy import values
from ociwrap.policy.values import BadValue

_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"({_DNS_PART}(\.{_DNS_PART})*/)?{_NAME}")
_VALUE = re.compile(f"({_NAME})?")
_PATTERN = re.compile(r"[-A-Za-z0-9_.*?[\]!]+")
_CHARACTERS = "letters, digits and - _ ."


def label_key(name: object) -> str:
    if not _KEY.fullmatch(key := values.text(name)):
        raise BadValue(f"is no label's key; write it out, in {_CHARACTERS} after any DOMAIN/")
    return key


def label_value(value: object) -> str:
    if not _VALUE.fullmatch(text := values.text(value)):
        raise BadValue(
            f"is no label's value; use up to 63 {_CHARACTERS} with a letter or digit at each end"
        )
    return text


def label_pair(key: object, value: object) -> dict[str, str]:
    """Parse one label. The fault starts with the part that has it."""
    parsed = []
    for parse, part in ((label_key, key), (label_value, value)):
        try:
            parsed.append(parse(part))
        except BadValue as fault:
            raise BadValue(f'"{shorten(str(part))}" {fault}') from None
    return {parsed[0]: parsed[1]}


def label_table(table: object, prefix: str = "") -> dict[str, str]:
    """To TOML, an unquoted key with dots is nested tables."""
    if not isinstance(table, dict):
        raise BadValue('must be a table: { "KEY" = "VALUE" }')
    labels: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            labels |= label_table(value, f"{prefix}{key}.")
        else:
            labels |= label_pair(prefix + key, value)
    return labels


def label_pattern(value: object) -> str:
    pattern = values.text(value).strip()
    if "," in pattern:
        raise BadValue('has a comma; write several values as a list, such as ["a", "b"]')
    if not any(char in pattern for char in "*?["):
        return label_value(pattern)
    if not _PATTERN.fullmatch(pattern):
        raise BadValue(f"matches no label's value, which has only {_CHARACTERS}")
    return pattern
