"""The fields that define a key, and the ways in which a later value joins an earlier one."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from types import NoneType
from typing import Any, ClassVar

from ociwrap.policy.types import AtExec, Reach, Risk, Trust, WarningId


@dataclass(frozen=True)
class Key:
    """A single value, which replaces the one before it."""

    parse: Callable[..., Any]  # reads a value as it is written, or raises BadValue
    meaning: str  # one line, which editors show
    default: object = None  # as it would be written in a policy
    _: KW_ONLY
    # Whether a value lets a container have or do more than the one before it. See loosening.py.
    loosens: Callable[[Any, Any], bool]
    # A function of risks.py, if a value or a list's item may give far more than was asked for.
    risk: Callable[[Any], Risk | None] | None = None
    # For a list that only grants: whether one item gives all that a second does. See loosening.py.
    includes: Callable[[Any, Any], bool] | None = None
    restricts: bool = False  # so resetting it loosens
    sandbox: Reach | None = None  # how a rule for one container sets it for the pod's sandbox
    at_exec: AtExec | None = None  # whether it holds for the process of an `exec` too
    in_rules: bool = True  # whether a rule may set it
    only_in_rules: bool = False
    # Whether a pod that escapes it by its choice of image has done just what the operator wants.
    steers_images: bool = False
    is_pod_wide: bool = False  # so it cannot differ between a pod's containers
    displaces: tuple[str, ...] = ()  # keys that say the same another way, which this one unsets
    ceiling: str | None = None  # the key that caps it
    caution: WarningId | None = None  # what `policy check` tests each value for
    trusts: Trust | None = None  # what it names on the host, which no container may change
    resets: ClassVar[bool] = False  # whether `reset` may name it
    empty: ClassVar[type] = NoneType  # makes the value that it has until a policy sets one


class OptionalKey(Key):
    """A single value that `reset` unsets."""

    resets = True


class ListKey(Key):
    """A list that later values append to. `parse` reads one item."""

    resets = True
    empty: ClassVar[type] = list


class AllowListKey(ListKey):
    """A list that allows anything until it is set, even to an empty list."""

    empty = NoneType


class ReplacedListKey(ListKey):
    """A list that a later one replaces, because it is an order or a whole set."""


class TableKey(Key):
    """A table that later ones merge into. `parse` takes and returns a name and its value."""

    resets = True
    empty = dict
