"""The keys and values of a namespace's labels. One that Kubernetes forbids would never match."""

import re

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


def label_pattern(value: object) -> str:
    pattern = values.text(value).strip()
    if "," in pattern:
        raise BadValue('has a comma; write several values as a list, such as ["a", "b"]')
    if not any(char in pattern for char in "*?["):
        return label_value(pattern)
    if not _PATTERN.fullmatch(pattern):
        raise BadValue(f"matches no label's value, which has only {_CHARACTERS}")
    return pattern
