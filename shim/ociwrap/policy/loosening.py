"""The directions in which a key can loosen. Each test takes a value and the one before it.

For a list, the value is one item. For a table, both are those of one name.
"""

from collections.abc import Callable
from typing import Any

from ociwrap.base.globs import is_pattern, matches
from ociwrap.policy.resource_values import UNSET


def never(value: object, before: object) -> bool:
    return False


def when_set(value: object, before: object) -> bool:
    return bool(value)


def always(value: object, before: object) -> bool:
    return True


def when(*loose: object) -> Callable[[object, object], bool]:
    return lambda value, before: value in loose


def when_lower(value: int, before: int | None) -> bool:
    return value < (before or 0)


def when_higher(value: int, before: int | None) -> bool:
    return before is not None and value > before


def when_ceiling_rises(value: int, before: int | None) -> bool:
    """Test whether a ceiling is raised or removed. Zero means no ceiling."""
    return bool(before and (not value or value > before))


def when_limit_rises(value: int, before: int | None) -> bool:
    """Test whether a limit is raised or removed. Unset or negative means no limit."""
    return not value or value < 0 or 0 < (before or 0) < value


def when_switched_off(value: bool, before: bool | None) -> bool:
    return bool(before) and not value


def when_switched_on(value: bool, before: bool | None) -> bool:
    return value and not before


def when_changed(value: object, before: object) -> bool:
    """Test whether a restriction is replaced, by one that cannot be compared with it."""
    return before not in (None, UNSET) and value != before


def when_other(value: object, before: object) -> bool:
    return value != before


def when_added(value: object, before: list[object]) -> bool:
    return value is not None and value not in before


def when_relenting(value: str, before: str) -> bool:
    return before == "refuse" != value


def when_filter_relents(value: str, before: str) -> bool:
    return value == "keep" or when_relenting(value, before)


def when_share_rises(value: int | str, before: int | str | None) -> bool:
    """Test whether a weight or a reservation may rise. Until it is set, the engine's holds."""
    if not value:
        return bool(before)
    return not isinstance(before, int) or int(value) > before


def when_grant_rises(value: int | str, before: int | str | None) -> bool:
    """Test whether an amount rises that is nothing until it is set."""
    return int(value or 0) > int(before or 0)


def when_rlimit_rises(value: list[int], before: list[int] | None) -> bool:
    """Compare the hard limits. Until one is set, the engine's holds, which may be any."""
    return value[1] > (before[1] if before else 0)


def when_throttle_rises(value: list[Any], before: list[list[Any]]) -> bool:
    """A disk has many names, so any earlier entry may be its own. Zero means no limit."""
    return not value[1] or any(0 < amount < value[1] for _, amount in before)


# Each of the rest tests whether one item of a list grants all that another does.


def same_or_all(wider: object, item: object) -> bool:
    return wider in (item, "ALL", "all")


def by_glob(wider: str, item: str) -> bool:
    """Only a star can stand for whatever another pattern stands for."""
    is_comparable = not is_pattern(item) or not is_pattern(wider.replace("*", ""))
    return wider == item or (is_comparable and matches(wider, item))


def by_path(wider: str, item: str) -> bool:
    above, parts = wider.rstrip("/").split("/"), item.split("/")
    return len(above) <= len(parts) and all(map(by_glob, above, parts))


def by_path_and_mode(wider: str, item: str) -> bool:
    (wider_path, _, wider_mode), (path, _, mode) = wider.rpartition(":"), item.rpartition(":")
    return wider_mode in (mode, "rw") and by_path(wider_path, path)
