"""Every key of a policy, each defined once. key_kinds.py explains the fields.

After a change, `make generate` brings the files that follow from it into line.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ociwrap.base.units import MOST_PIDS
from ociwrap.policy import network_values, risks, values
from ociwrap.policy import resource_values as options
from ociwrap.policy.device_values import added_device, cdi_kind, device_pattern, gpu_id
from ociwrap.policy.hook_values import hook
from ociwrap.policy.key_kinds import (
    AllowListKey,
    Key,
    ListKey,
    OptionalKey,
    ReplacedListKey,
    TableKey,
)
from ociwrap.policy.loosening import (
    always,
    by_glob,
    by_path,
    by_path_and_mode,
    never,
    same_or_all,
    when,
    when_added,
    when_ceiling_rises,
    when_changed,
    when_filter_relents,
    when_grant_rises,
    when_higher,
    when_limit_rises,
    when_lower,
    when_other,
    when_relenting,
    when_rlimit_rises,
    when_set,
    when_share_rises,
    when_switched_off,
    when_switched_on,
    when_throttle_rises,
)
from ociwrap.policy.mount_values import bind_mount, tmpfs_mount
from ociwrap.policy.settings import ResourceOption
from ociwrap.policy.types import ResourceTable
from ociwrap.policy.values import absolute_path, boolean, choice, glob, host_pattern, integer

_id = integer(0, (1 << 32) - 2)
_EXTRAS = ("gds", "mofed", "nvswitch", "gdrcopy", "mig-config", "mig-monitor")
_DRIVER_CAPABILITIES = ["compat32", "compute", "display", "graphics", "ngx", "utility", "video"]
# Those that engines write themselves, and that give a container nothing.
_HARMLESS_ANNOTATIONS = [
    f"org.systemd.property.{name}"
    for name in (
        "After",
        "CollectMode",
        "DefaultDependencies",
        "KillSignal",
        "TimeoutStopSec",
        "TimeoutStopUSec",
    )
]


# Short forms for keys that share a kind and a direction. Each takes the rest of Key's arguments.
_switch = partial(Key, boolean, loosens=when_set)
_granting_list = partial(ListKey, loosens=when_set, includes=same_or_all)
_granting_globs = partial(_granting_list, glob, includes=by_glob)
_mount_list = partial(ListKey, loosens=when_set)  # of two at one destination, the later wins
_gate = partial(_switch, sandbox="if-true")
_least_id = partial(Key, _id, default=0, loosens=when_lower, sandbox="if-lower", at_exec="if-true")
_workload_list = partial(AllowListKey, loosens=when_set, includes=by_glob)
_allow_list = partial(_workload_list, sandbox="if-longer")
_process_list = partial(_workload_list, at_exec="if-set")
_process_gate = partial(_switch, at_exec="if-false")
_bind_list = partial(_allow_list, host_pattern, includes=by_path, caution="policy.source-is-link")
_restriction = partial(OptionalKey, restricts=True)
_restricting_list = partial(ListKey, loosens=never, restricts=True)
_hardening = partial(_restriction, boolean, loosens=when(False))
_profile = partial(_restriction, absolute_path, caution="policy.unusable-seccomp")
_ceiling = partial(_restriction, loosens=when_ceiling_rises)
_gpu_count = partial(_restriction, integer(0), loosens=when_higher)
_pod_wide = partial(_restriction, loosens=when_higher, is_pod_wide=True)
_root_gate = partial(_gate, risk=risks.root)
_channel = partial(_switch, risk=risks.any_device)
_driver_path = partial(Key, absolute_path, loosens=when_other)
_search_list = partial(ReplacedListKey, loosens=when_set)

_DEFAULTS_AND_FORCE: dict[str, Key] = {
    "env": TableKey(
        values.variable, "Environment variables", loosens=when_changed, at_exec="if-true"
    ),
    "rlimits": TableKey(
        values.rlimit,
        "Process limits",
        loosens=when_rlimit_rises,
        restricts=True,
        at_exec="if-true",
        caution="policy.too-many-files",
    ),
    "mounts": _mount_list(bind_mount, "Binds of the host's files", trusts="source"),
    "tmpfs": _mount_list(tmpfs_mount, "tmpfs mounts"),
    "shm-size": _restriction(
        values.size_with_unit, "The size of the engine's own /dev/shm", loosens=when_share_rises
    ),
    "sysctls": TableKey(
        values.sysctl, "Sysctls of the container's own namespaces", loosens=always, restricts=True
    ),
    "annotations": TableKey(values.annotation, "Annotations to add", loosens=always),
    "drop-capabilities": _restricting_list(
        values.capability_or_all, "Capabilities to take away", at_exec="if-true"
    ),
    "no-new-privileges": _hardening("Keep programs from gaining privileges", at_exec="if-true"),
    "read-only-root": _hardening("Make the root filesystem read-only"),
    "masked-paths": _restricting_list(values.container_path, "Paths to hide"),
    "read-only-paths": _restricting_list(values.container_path, "Paths to make read-only"),
    "seccomp": _profile("The file of a seccomp profile", loosens=when_set, trusts="file"),
    "apparmor": _restriction(
        values.apparmor_profile,
        "The name of an AppArmor profile",
        loosens=when_set,
        at_exec="if-true",
    ),
    "additional-gids": ListKey(_id, "Groups to add", loosens=always, at_exec="if-true"),
    "hooks": ListKey(hook, "OCI hooks to add", loosens=always, restricts=True, trusts="hook"),
}


def _option(name: ResourceOption, meaning: str, **fields: Any) -> tuple[str, Key]:
    if name in options.LIST_OPTIONS:
        return name, _restricting_list(options.LIST_OPTIONS[name], meaning, **fields)
    return name, _restriction(options.SINGLE_OPTIONS[name], meaning, **fields)


def _resources(table: ResourceTable) -> dict[str, Key]:
    """Define the keys of one `resources` table. `tune` shares their parsers."""
    limit = partial(_option, loosens=when_limit_rises)
    share = partial(_option, loosens=when_share_rises)
    fixed = partial(_option, loosens=when_changed)
    throttle = partial(_option, loosens=when_throttle_rises)
    cpus, quota = (f"{table}.cpus",), (f"{table}.cpu-quota", f"{table}.cpu-period")
    keys = [
        limit("cpus", "The CPU limit, in CPUs", ceiling="ceilings.cpus", displaces=quota),
        limit("cpu-quota", "Microseconds of CPU time in each period", displaces=cpus),
        _option(
            "cpu-period", "The quota's period, in microseconds", loosens=when_other, displaces=cpus
        ),
        share("cpu-shares", "The CPU weight, as cgroup v1 counts it"),
        fixed("cpuset-cpus", "The CPUs to run on"),
        fixed("cpuset-mems", "The NUMA nodes to take memory from"),
        _option(
            "cpu-rt-runtime",
            "Microseconds of real-time scheduling in each period",
            loosens=when_grant_rises,
        ),
        fixed("cpu-rt-period", "The real-time period, in microseconds"),
        limit("memory", "The memory limit", ceiling="ceilings.memory"),
        limit("memory-swap", "The limit on memory and swap together"),
        share("memory-reservation", "The soft memory limit"),
        fixed("memory-swappiness", "How readily memory is swapped, from 0 to 100"),
        _option("oom-kill-disable", "Switch the OOM killer off", loosens=when_set),
        _option(
            "kernel-memory",
            "Accepted, and has no effect",
            loosens=never,
            caution="policy.no-effect",
        ),
        limit("pids-limit", "The most processes and threads", ceiling="ceilings.pids-limit"),
        share("blkio-weight", "The I/O weight, from 10 to 1000"),
        _option("cgroupns", "The cgroup namespace", loosens=when("host")),
        _option("oom-score-adj", "The process's OOM score", loosens=when_lower, at_exec="if-set"),
        _option("cgroup-parent", "The cgroup or slice to put the container in", loosens=always),
        _option("cgroup-manager", '"none" is for no cgroup at all', loosens=when("none")),
        _option("blkio-weight-device", "I/O weights of single disks", loosens=always),
        throttle("device-read-bps", "Bytes a second that may be read from a disk"),
        throttle("device-write-bps", "Bytes a second that may be written to a disk"),
        throttle("device-read-iops", "Reads a second from a disk"),
        throttle("device-write-iops", "Writes a second to a disk"),
        (
            "cgroup-conf",
            TableKey(
                options.cgroup_file, "cgroup v2 files to write", loosens=always, restricts=True
            ),
        ),
    ]
    return {f"{table}.{name}": key for name, key in keys}


def _hooked(name: str, meaning: str, loosens: Callable[[Any, Any], bool]) -> Key:
    """Define a key of [cgroup], whose file ociwrap's own hook writes."""
    return _restriction(options.HOOK_OPTIONS[name], meaning, loosens=loosens)


USUAL_CDI_DIRS = ["/etc/cdi", "/var/run/cdi"]  # where engines look

KEYS: dict[str, Key] = {
    "mode": Key(
        choice("enforce", "audit", "off"),
        "Enforce, only report, or pass through",
        "enforce",
        loosens=when("audit", "off"),
        sandbox="if-looser-mode",
    ),
    "runtime": Key(
        values.program, "The runtime's path or name", loosens=always, in_rules=False, trusts="file"
    ),
    "kubernetes": Key(
        boolean, "Believe the engine's pod annotations", True, loosens=when_other, in_rules=False
    ),
    "exempt-namespaces": _granting_globs(
        "Always in audit mode", ["kube-system"], in_rules=False, risk=risks.root
    ),
    "unknown-fields": Key(
        choice("keep", "warn", "refuse"),
        "What to do with fields that OCI does not define",
        "keep",
        loosens=when("keep", "warn"),
    ),
    "refuse": _restriction(
        values.reason,
        "Refuse what the rule matches, with this reason",
        loosens=never,
        sandbox="if-reset",
        only_in_rules=True,
        steers_images=True,
    ),
    "devices.on-violation": Key(
        choice("strip", "refuse", "keep"),
        "What to do with a device that is not allowed",
        "strip",
        loosens=when_filter_relents,
        risk=risks.of_filter,
    ),
    "devices.keep-allocated": _switch("Keep the devices that the kubelet allocated", True),
    "devices.allow": _granting_list(
        device_pattern, "More devices that a bundle may keep", risk=risks.of_device
    ),
    "devices.allow-bind": _granting_list(
        device_pattern, "Devices whose binds are made usable", risk=risks.of_device
    ),
    "devices.add": _granting_list(added_device, "Devices that are given unasked"),
    **{f"defaults.{name}": key for name, key in _DEFAULTS_AND_FORCE.items()},
    **{f"force.{name}": replace(key, restricts=True) for name, key in _DEFAULTS_AND_FORCE.items()},
    "force.unset-env": _restricting_list(
        values.variable_pattern, "Variables to remove", at_exec="if-true"
    ),
    "force.remove-mounts": _restricting_list(values.container_pattern, "Mounts to remove"),
    "ceilings.on-violation": Key(
        choice("lower", "refuse"), "What to do above a ceiling", "lower", loosens=when_relenting
    ),
    "ceilings.memory": _ceiling(options.ceiling(options.memory), "The highest memory limit"),
    "ceilings.cpus": _ceiling(options.ceiling(options.cpus), "The highest CPU limit"),
    "ceilings.pids-limit": _ceiling(options.ceiling(integer(1, MOST_PIDS)), "The most processes"),
    "cgroup.memory-high": _hooked(
        "memory-high", "Memory above which the container is throttled", when_limit_rises
    ),
    "cgroup.memory-min": _hooked("memory-min", "Memory that is never reclaimed", when_grant_rises),
    "cgroup.memory-oom-group": _hooked(
        "memory-oom-group", "An OOM kill takes every process", when_switched_off
    ),
    "cgroup.cpu-idle": _hooked(
        "cpu-idle", "Run only when the CPU is otherwise idle", when_switched_off
    ),
    "cgroup.cpu-burst": _hooked(
        "cpu-burst", "Unused quota that may be spent later", when_grant_rises
    ),
    "network.mtu": _pod_wide(integer(68, 65535), "The MTU of each interface"),
    "network.egress-rate": _pod_wide(network_values.rate, "The most that each interface sends"),
    "network.unreachable": _restricting_list(
        network_values.network, "Networks that cannot be reached", is_pod_wide=True
    ),
    "gates.privileged": _root_gate(
        "Allow host capabilities, and writable sysfs or cgroups", False, at_exec="as-privilege"
    ),
    "gates.allow-capabilities": _granting_list(
        values.capability,
        "Capabilities that do not count as privileged",
        risk=risks.root,
        sandbox="if-longer",
        at_exec="as-privilege",
    ),
    "gates.only-capabilities": _process_list(
        values.capability_or_all,
        "The only capabilities that a container may have",
        includes=same_or_all,
        risk=risks.of_capability,
    ),
    "gates.allow-sysfs-binds": _granting_list(
        host_pattern,
        "sysfs directories whose writable binds are not privileged",
        includes=by_path,
        risk=risks.of_sysfs_bind,
        sandbox="if-longer",
    ),
    "gates.writable-cgroups": _root_gate("Writable cgroups alone are not privileged", False),
    "gates.system-binds": _root_gate("Allow binds of the node's own system", False),
    "gates.allow-system-binds": _granting_list(
        values.system_bind,
        'Parts of the system that may be bound, as "PATH:ro" or "PATH:rw"',
        includes=by_path_and_mode,
        risk=risks.of_system_bind,
        sandbox="if-longer",
    ),
    "gates.host-pid": _root_gate("Allow the host's PID namespace", False),
    "gates.host-ipc": _gate("Allow the host's IPC namespace", True),
    "gates.host-network": _gate("Allow the host's network namespace", True),
    "gates.host-mount": _root_gate("Allow the host's mount namespace, or a joined one", False),
    "gates.shared-mounts": _gate("Allow mounts to spread to the host", True),
    "gates.unmasked-proc": _root_gate("Allow a /proc without the usual masks", True),
    "gates.unmasked-proc-in-user-namespace": _gate(
        "Allow a /proc without the usual masks in a user namespace", True
    ),
    "gates.unconfined-seccomp": _switch("Allow a container with no seccomp profile", True),
    "gates.unconfined-apparmor": _process_gate("Allow a process with no AppArmor profile", True),
    "gates.privilege-escalation": _process_gate("Allow programs to gain privileges", True),
    "gates.allow-apparmor-profiles": _process_list(
        values.apparmor_pattern, "Allowed AppArmor profiles"
    ),
    "gates.allow-selinux-types": _process_list(values.selinux_pattern, "Allowed SELinux types"),
    # Only a sandbox shows a pod's hostname and sysctls, so rules reach it as they are written.
    "gates.invalid-hostname": _gate("Allow any hostname", False, sandbox="always"),
    "gates.min-uid": _least_id("The least uid, as the host sees it"),
    "gates.min-gid": _least_id("The least gid, as the host sees it"),
    "gates.allow-ro-binds": _bind_list(
        "Host paths that may be bound read-only", risk=risks.of_readable_bind
    ),
    "gates.allow-rw-binds": _bind_list(
        "Host paths that may be bound writable", risk=risks.of_writable_bind
    ),
    "gates.allow-hooks": _allow_list(
        host_pattern, "Programs that the bundle's hooks may run", includes=by_path, risk=risks.root
    ),
    "gates.allow-mount-types": _allow_list(
        glob, "Filesystem types that may be mounted", risk=risks.of_mount_type
    ),
    "gates.allow-net-devices": _allow_list(glob, "Host interfaces that may be taken"),
    "gates.allow-sysctls": _allow_list(values.sysctl_pattern, "Allowed sysctls", sandbox="always"),
    "gates.allow-runtime-annotations": _granting_globs(
        "Annotations on which the runtime may act",
        _HARMLESS_ANNOTATIONS,
        risk=risks.root,
        sandbox="if-longer",
    ),
    "knative.serving-containers": _restricting_list(glob, "Containers held to Knative's contract"),
    "nvidia.require-allocation": Key(
        boolean,
        "Honour a pod's request as far as the kubelet allocated it",
        True,
        loosens=when_switched_off,
        risk=risks.any_device_if_off,
    ),
    "nvidia.visible-devices-as-volume-mounts": _channel("Honour requests made by mounts", True),
    "nvidia.visible-devices-envvar-when-unprivileged": _channel(
        "Honour NVIDIA_VISIBLE_DEVICES without CAP_SYS_ADMIN", False
    ),
    "nvidia.docker-hook": _channel("Honour requests made by `docker run --gpus`", True),
    "nvidia.swarm-resources": _granting_list(
        values.variable_name, "Variables in which Swarm names GPUs"
    ),
    "nvidia.on-ignored-request": Key(
        choice("warn", "refuse"),
        "What to do with a request that is not honoured",
        "warn",
        loosens=when_relenting,
    ),
    "nvidia.allow-gpus": AllowListKey(
        gpu_id,
        "The GPUs that may be given",
        loosens=when_set,
        includes=same_or_all,
        risk=risks.of_gpu,
    ),
    "nvidia.max-gpus": _gpu_count("The most GPUs for one container"),
    "nvidia.max-gpus-per-namespace": _gpu_count("The most GPUs of this node for one namespace"),
    "nvidia.allow-extras": _granting_list(
        choice(*_EXTRAS), "Further devices that a variable may ask for"
    ),
    "nvidia.allow-imex-channels": _granting_globs("IMEX channels that may be asked for"),
    "nvidia.honour-driver-capabilities": Key(
        boolean,
        "Give only what NVIDIA_DRIVER_CAPABILITIES asks for",
        False,
        loosens=when_switched_off,
    ),
    "nvidia.supported-driver-capabilities": ReplacedListKey(
        choice(*_DRIVER_CAPABILITIES),
        "The most of the driver that is given",
        _DRIVER_CAPABILITIES,
        loosens=when_added,
    ),
    "nvidia.enforce-requirements": Key(
        boolean, "Refuse an unmet NVIDIA_REQUIRE_*", False, loosens=when_switched_off
    ),
    "nvidia.cuda-compat": Key(
        boolean, "Use an image's newer driver libraries", True, loosens=when_switched_on
    ),
    "nvidia.cdi-kind": Key(
        cdi_kind, "The CDI kind whose files serve bare GPU ids", loosens=when_other
    ),
    "nvidia.driver-root": _driver_path("Holds the driver's files", trusts="file"),
    "nvidia.dev-root": _driver_path("Holds the driver's dev/"),
    "nvidia.proc-root": _driver_path("Holds the driver's proc/ and sys/", "/"),
    "cdi.spec-dirs": _search_list(
        absolute_path, "Where CDI files are", USUAL_CDI_DIRS, trusts="directory"
    ),
    "cdi.annotations": _channel("Honour requests made by annotations", False),
    "cdi.annotation-prefixes": _search_list(
        values.word, "The prefixes of annotations that request devices", ["cdi.k8s.io/"]
    ),
    "audit.file": _restriction(
        values.log_file, 'The audit log, or "off"', loosens=always, trusts="log"
    ),
    "audit.max-size": Key(
        values.size_with_unit, "The size at which the log is rotated", "16m", loosens=when_lower
    ),
    **_resources("defaults.resources"),
    **_resources("force.resources"),
}
