"""Every key of a policy: its type for the steps, and how it is read. docs/policy.md explains them.

Defaults are in builtin/default.toml. A key that is not there starts empty, or unset.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypedDict, get_type_hints

from ociwrap.nvidia.contents import CAPABILITIES
from ociwrap.policy import network_values, resource_values, values
from ociwrap.policy.device_values import (
    AddedDevice,
    DevicePattern,
    added_device,
    device_pattern,
    gpu_id,
)
from ociwrap.policy.hook_values import Hook, hook
from ociwrap.policy.mount_values import Mount, bind_mount, tmpfs_mount
from ociwrap.units import MOST_PIDS


def _never(value: object) -> bool:
    return False


def _always(value: object) -> bool:
    return True


@dataclass(frozen=True)
class Key:
    """A single value, which replaces the one before it."""

    parse: Callable[..., Any]
    # Whether a value lets a container have or do more. `policy check` asks.
    grants: Callable[[Any], bool] = _never
    in_rules: bool = True
    resets: ClassVar[bool] = False

    def initial(self) -> Any:
        return None


class OptionalKey(Key):
    """A single value that `reset` unsets."""

    resets = True


class ListKey(Key):
    """`parse` reads one item. Items are appended."""

    resets = True

    def initial(self) -> Any:
        return []


class AllowListKey(ListKey):
    """Allows anything until it is set, even to an empty list."""

    def initial(self) -> Any:
        return None


class ReplacedListKey(ListKey):
    """An order or a whole set, which a later one replaces."""


class TableKey(Key):
    """`parse` reads a name and its value, and returns both. Tables are merged."""

    resets = True

    def initial(self) -> Any:
        return {}


_id = values.integer(0, (1 << 32) - 2)
_Opening = Annotated[bool, Key(values.boolean, grants=bool)]
_Directory = Annotated[str | None, Key(values.absolute_path)]
_DevicePatterns = Annotated[list[DevicePattern], ListKey(device_pattern, grants=bool)]
_Environment = Annotated[dict[str, str], TableKey(values.variable)]
_Rlimits = Annotated[dict[str, list[int]], TableKey(values.rlimit)]
_Binds = Annotated[list[Mount], ListKey(bind_mount, grants=bool)]
_Tmpfs = Annotated[list[Mount], ListKey(tmpfs_mount)]
_Size = Annotated[int | None, OptionalKey(values.size_with_unit)]
_Sysctls = Annotated[dict[str, str], TableKey(values.sysctl)]
_Annotations = Annotated[dict[str, str], TableKey(values.annotation, grants=_always)]
_Dropped = Annotated[list[str], ListKey(values.capability_or_all)]
_Hardening = Annotated[bool | None, OptionalKey(values.boolean, grants=lambda on: not on)]
_Paths = Annotated[list[str], ListKey(values.container_path)]
_Profile = Annotated[str | None, OptionalKey(values.absolute_path, grants=bool)]
_Gids = Annotated[list[int], ListKey(_id, grants=_always)]
_Hooks = Annotated[list[Hook], ListKey(hook)]
_Minimum = Annotated[int, Key(_id)]
_Count = Annotated[int | None, OptionalKey(values.integer(0))]
_EXTRAS = ("gds", "mofed", "nvswitch", "gdrcopy", "mig-config", "mig-monitor")
_AllowedPaths = Annotated[list[str] | None, AllowListKey(values.host_pattern, grants=bool)]
_AllowedNames = Annotated[list[str] | None, AllowListKey(values.glob, grants=bool)]


def _hook_option(name: str) -> Key:
    return OptionalKey(resource_values.HOOK_OPTIONS[name])


def _ceiling(parse: Callable[[object], Any]) -> Key:
    return OptionalKey(resource_values.ceiling(parse))


# The options under `resources` are in here too; select.resource_options() gets them.
Settings = TypedDict(
    "Settings",
    {
        "mode": Annotated[
            str, Key(values.choice("enforce", "audit", "off"), grants=lambda m: m != "enforce")
        ],
        "runtime": Annotated[str | None, Key(values.program, in_rules=False)],
        "kubernetes": Annotated[bool, Key(values.boolean, in_rules=False)],
        "exempt-namespaces": Annotated[list[str], ListKey(values.glob, in_rules=False)],
        "unknown-fields": Annotated[
            str, Key(values.choice("keep", "warn", "refuse"), grants=lambda v: v != "refuse")
        ],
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
        "defaults.shm-size": _Size,
        "defaults.sysctls": _Sysctls,
        "defaults.annotations": _Annotations,
        "defaults.drop-capabilities": _Dropped,
        "defaults.no-new-privileges": _Hardening,
        "defaults.read-only-root": _Hardening,
        "defaults.masked-paths": _Paths,
        "defaults.read-only-paths": _Paths,
        "defaults.seccomp": _Profile,
        "defaults.additional-gids": _Gids,
        "defaults.hooks": _Hooks,
        "force.env": _Environment,
        "force.rlimits": _Rlimits,
        "force.mounts": _Binds,
        "force.tmpfs": _Tmpfs,
        "force.shm-size": _Size,
        "force.sysctls": _Sysctls,
        "force.annotations": _Annotations,
        "force.drop-capabilities": _Dropped,
        "force.no-new-privileges": _Hardening,
        "force.read-only-root": _Hardening,
        "force.masked-paths": _Paths,
        "force.read-only-paths": _Paths,
        "force.seccomp": _Profile,
        "force.additional-gids": _Gids,
        "force.hooks": _Hooks,
        "ceilings.on-violation": Annotated[str, Key(values.choice("lower", "refuse"))],
        "ceilings.memory": Annotated[int | None, _ceiling(resource_values.memory)],
        "ceilings.cpus": Annotated[int | None, _ceiling(resource_values.cpus)],
        "ceilings.pids-limit": Annotated[int | None, _ceiling(values.integer(1, MOST_PIDS))],
        "cgroup.memory-high": Annotated[int | None, _hook_option("memory-high")],
        "cgroup.memory-min": Annotated[int | None, _hook_option("memory-min")],
        "cgroup.memory-oom-group": Annotated[bool | None, _hook_option("memory-oom-group")],
        "cgroup.cpu-idle": Annotated[bool | None, _hook_option("cpu-idle")],
        "cgroup.cpu-burst": Annotated[int | None, _hook_option("cpu-burst")],
        "network.mtu": Annotated[int | None, OptionalKey(values.integer(68, 65535))],
        "network.egress-rate": Annotated[int | None, OptionalKey(network_values.rate)],
        "network.unreachable": Annotated[list[str], ListKey(network_values.network)],
        "gates.privileged": _Opening,
        "gates.allow-capabilities": Annotated[list[str], ListKey(values.capability, grants=bool)],
        "gates.host-pid": _Opening,
        "gates.host-ipc": _Opening,
        "gates.host-network": _Opening,
        "gates.host-mount": _Opening,
        "gates.shared-mounts": _Opening,
        "gates.unmasked-proc": _Opening,
        "gates.invalid-hostname": _Opening,
        "gates.min-uid": _Minimum,
        "gates.min-gid": _Minimum,
        "gates.allow-ro-binds": _AllowedPaths,
        "gates.allow-rw-binds": _AllowedPaths,
        "gates.allow-hooks": _AllowedPaths,
        "gates.allow-mount-types": _AllowedNames,
        "gates.allow-net-devices": _AllowedNames,
        "gates.allow-sysctls": Annotated[
            list[str] | None, AllowListKey(values.sysctl_pattern, grants=bool)
        ],
        "gates.allow-runtime-annotations": Annotated[list[str], ListKey(values.glob, grants=bool)],
        "knative.serving-containers": Annotated[list[str], ListKey(values.glob)],
        "nvidia.visible-devices-as-volume-mounts": _Opening,
        "nvidia.visible-devices-envvar-when-unprivileged": _Opening,
        "nvidia.docker-hook": _Opening,
        "nvidia.swarm-resources": Annotated[list[str], ListKey(values.variable_name)],
        "nvidia.on-ignored-request": Annotated[str, Key(values.choice("warn", "refuse"))],
        "nvidia.allow-gpus": Annotated[list[str] | None, AllowListKey(gpu_id, grants=bool)],
        "nvidia.max-gpus": _Count,
        "nvidia.max-gpus-per-namespace": _Count,
        "nvidia.allow-extras": Annotated[list[str], ListKey(values.choice(*_EXTRAS), grants=bool)],
        "nvidia.allow-imex-channels": Annotated[list[str], ListKey(values.glob, grants=bool)],
        "nvidia.honour-driver-capabilities": Annotated[bool, Key(values.boolean)],
        "nvidia.supported-driver-capabilities": Annotated[
            list[str], ReplacedListKey(values.choice(*CAPABILITIES))
        ],
        "nvidia.enforce-requirements": Annotated[bool, Key(values.boolean)],
        "nvidia.cuda-compat": Annotated[bool, Key(values.boolean)],
        "nvidia.driver-root": _Directory,
        "nvidia.dev-root": _Directory,
        "nvidia.proc-root": Annotated[str, Key(values.absolute_path)],
        "cdi.spec-dirs": Annotated[list[str], ReplacedListKey(values.absolute_path, grants=bool)],
        "cdi.annotations": _Opening,
        "cdi.annotation-prefixes": Annotated[list[str], ReplacedListKey(values.word, grants=bool)],
        "audit.file": Annotated[str | None, OptionalKey(values.log_file, grants=_always)],
        "audit.max-size": Annotated[int, Key(values.size_with_unit)],
    },
)

_RESOURCE_KEYS: dict[str, Key] = {
    **{name: OptionalKey(parse) for name, parse in resource_values.SINGLE_OPTIONS.items()},
    **{name: ListKey(parse) for name, parse in resource_values.LIST_OPTIONS.items()},
    "cgroup-conf": TableKey(resource_values.cgroup_file),
}
KEYS: dict[str, Key] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Settings, include_extras=True).items()
} | {
    f"{table}.resources.{name}": key
    for table in ("defaults", "force")
    for name, key in _RESOURCE_KEYS.items()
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
    hash: str
    sources: list[Source]
    settings: Settings
    rules: list[Rule]
