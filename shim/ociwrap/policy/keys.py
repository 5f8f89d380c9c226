"""Every key of a policy: its type for the steps, and how it is read. docs/policy.md explains them.

Defaults are in builtin/default.toml. A key that is not there starts empty, or unset.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict, get_type_hints

from ociwrap.policy import values
from ociwrap.policy.device_values import AddedDevice, DevicePattern, added_device, device_pattern
from ociwrap.policy.mount_values import Mount, bind_mount, tmpfs_mount


def _never(value: object) -> bool:
    return False


@dataclass(frozen=True)
class Key:
    """A single value, which replaces the one before it."""

    parse: Callable[..., Any]
    # Whether a value lets a container have or do more. `policy check` asks.
    grants: Callable[[Any], bool] = _never
    in_rules: bool = True

    def initial(self) -> Any:
        return None


class ListKey(Key):
    """`parse` reads one item. Items are appended."""

    def initial(self) -> Any:
        return []


class TableKey(Key):
    """`parse` reads a name and its value, and returns both. Tables are merged."""

    def initial(self) -> Any:
        return {}


_Opening = Annotated[bool, Key(values.boolean, grants=bool)]
_Directory = Annotated[str | None, Key(values.absolute_path)]
_DevicePatterns = Annotated[list[DevicePattern], ListKey(device_pattern, grants=bool)]
_Environment = Annotated[dict[str, str], TableKey(values.variable)]
_Rlimits = Annotated[dict[str, list[int]], TableKey(values.rlimit)]
_Binds = Annotated[list[Mount], ListKey(bind_mount, grants=bool)]
_Tmpfs = Annotated[list[Mount], ListKey(tmpfs_mount)]

Settings = TypedDict(
    "Settings",
    {
        "mode": Annotated[
            str, Key(values.choice("enforce", "audit", "off"), grants=lambda m: m != "enforce")
        ],
        "runtime": Annotated[str | None, Key(values.program, in_rules=False)],
        "kubernetes": Annotated[bool, Key(values.boolean, in_rules=False)],
        "exempt-namespaces": Annotated[list[str], ListKey(values.glob, in_rules=False)],
        "devices.on-violation": Annotated[
            str, Key(values.choice("strip", "refuse", "keep"), grants=lambda v: v == "keep")
        ],
        "devices.keep-allocated": _Opening,
        "devices.allow": _DevicePatterns,
        "devices.allow-bind": _DevicePatterns,
        "devices.add": Annotated[list[AddedDevice], ListKey(added_device, grants=bool)],
        "defaults.env": _Environment,
        "defaults.rlimits": _Rlimits,
        "defaults.mounts": _Binds,
        "defaults.tmpfs": _Tmpfs,
        "force.env": _Environment,
        "force.rlimits": _Rlimits,
        "force.mounts": _Binds,
        "force.tmpfs": _Tmpfs,
        "gates.privileged": _Opening,
        "gates.allow-capabilities": Annotated[list[str], ListKey(values.capability, grants=bool)],
        "gates.host-pid": _Opening,
        "nvidia.visible-devices-as-volume-mounts": _Opening,
        "nvidia.visible-devices-envvar-when-unprivileged": _Opening,
        "nvidia.driver-root": _Directory,
        "nvidia.dev-root": _Directory,
        "nvidia.proc-root": Annotated[str, Key(values.absolute_path)],
        "cdi.annotations": _Opening,
    },
)

KEYS: dict[str, Key] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Settings, include_extras=True).items()
}


class Change(TypedDict):
    """What a file or a rule does to the settings: `reset` first, then `values`."""

    reset: list[str]
    values: dict[str, Any]


class Rule(Change):
    name: str
    # Globs by condition. An annotation's condition is "annotations." and its name.
    match: dict[str, list[str]]
    unless: dict[str, list[str]]


class Source(TypedDict):
    path: str
    stamp: str
    digest: str


class Policy(TypedDict):
    """Plain data, so that it can be cached."""

    name: str
    sources: list[Source]
    settings: Settings
    rules: list[Rule]
