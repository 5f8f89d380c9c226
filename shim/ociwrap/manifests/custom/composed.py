"""Fields that are put together from others. Each of those keeps its own path and line."""

from ociwrap.base.yaml_tree import Mapping, Scalar, Sequence
from ociwrap.manifests.fields import Field

# The lists that a strategic merge joins, each with what identifies an item.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "sidecars", "volumes", "env"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
}
_DEEPEST_MERGE = 8  # no field of a pod that is judged lies deeper


class Composed(Field):
    """A mapping of the given members, which stands at `place`."""

    __slots__ = ("_members",)

    def __init__(self, place: Field, members: dict[str, Field]) -> None:
        super().__init__(Mapping(place.line), place.path)
        self._members = members

    def __getitem__(self, key: str) -> Field:
        return self._members[key] if key in self._members else super().__getitem__(key)

    def children(self) -> dict[str, Field]:
        return dict(self._members)

    members = children


class Listed(Field):
    """A list of the given items, which stands at `place`."""

    __slots__ = ("_items",)

    def __init__(self, place: Field, items: list[Field]) -> None:
        super().__init__(Sequence(place.line), place.path)
        self._items = items

    def items(self) -> list[Field]:
        return list(self._items)


def changed(field: Field, /, **members: Field) -> Field:
    return Composed(field, field.children() | members)


def picked(field: Field, *keys: str) -> Field:
    return Composed(field, {key: field[key] for key in keys})


def absent(place: Field) -> Field:
    return Field(None, place.path, place.line)


def assumed(place: Field, value: object) -> Field:
    """Make a field of a value that the object does not hold."""
    if isinstance(value, dict):
        below = absent(place)
        return Composed(place, {key: assumed(below[key], one) for key, one in value.items()})
    if isinstance(value, list):
        return Listed(place, [assumed(place, one) for one in value])
    return Field(Scalar(str(value), not isinstance(value, str), place.line), place.path)


def named(container: Field, name: str) -> Field:
    return changed(container, name=assumed(container["name"], name))


def laid_over(top: Field, base: Field, depth: int = 0) -> Field:
    """Merge as a strategic merge patch does, with `top` as the patch."""
    if not top:
        return base or top
    if not (top.is_mapping and base.is_mapping) or depth == _DEEPEST_MERGE:
        return top
    members = {}
    for key in base.children() | top.children():
        if key in _MERGE_KEYS and top[key].is_list and base[key].is_list:
            members[key] = joined(top[key], base[key], key, depth + 1)
        else:
            members[key] = laid_over(top[key], base[key], depth + 1)
    return Composed(top, members)


def joined(top: Field, base: Field, key: str, depth: int = 0) -> Field:
    """Merge two lists that a pod or a container has under `key`."""
    below = {item[_MERGE_KEYS[key]].text() or item.path: item for item in base.items()}
    items = []
    for item in top.items():
        other = below.pop(item[_MERGE_KEYS[key]].text(), absent(item))
        # Half of one source and half of another would be no source at all.
        items.append(item if key in ("env", "volumes") else laid_over(item, other, depth))
    return Listed(top, [*items, *below.values()])
