"""The steps of each judged verb, in their order."""

from __future__ import annotations

from ociwrap.spec.access import runtime_annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ociwrap.decision import Decision
    from ociwrap.host import Host

    Need = Callable[[Decision], object]


class Step:
    """A function in ociwrap.steps. Its module is imported only when there is work for it."""

    def __init__(
        self,
        name: str,
        needed: Need = lambda decision: True,
        *,
        sandbox: bool = False,
        audit: bool = False,
    ) -> None:
        self.module, _, self.function = name.partition(".")
        self.needed = needed
        self.applies_to_sandbox = sandbox
        self.acts_in_audit_mode = audit

    def applies(self, decision: Decision) -> bool:
        is_meant = self.applies_to_sandbox or not decision.subject.is_sandbox
        return is_meant and bool(self.needed(decision))

    def run(self, host: Host, decision: Decision) -> None:
        if self.applies(decision):
            module = __import__(f"ociwrap.steps.{self.module}", fromlist=[self.function])
            getattr(module, self.function)(decision.spec, decision.settings, host, decision)


def _set(*keys: str) -> Need:
    return lambda decision: any(decision.settings.get(key) for key in keys)


def _given(*keys: str) -> Need:
    """For keys whose zero or empty list counts."""
    return lambda decision: any(decision.settings.get(key) is not None for key in keys)


def _closed(gate: str) -> Need:
    return lambda decision: not decision.settings.get(gate)


def _injected(*names: str) -> Need:
    return _set(*(f"{table}.{name}" for table in ("defaults", "force") for name in names))


def _has_unknown_fields(decision: Decision) -> bool:
    return bool(decision.unknown_fields) and decision.settings["unknown-fields"] != "keep"


def _has_hostname(decision: Decision) -> bool:
    return bool(decision.spec.get("hostname")) and not decision.settings["gates.invalid-hostname"]


def _has_resources(decision: Decision) -> bool:
    settings: Any = decision.settings
    return any(".resources." in key for key, value in settings.items() if value or value == 0)


def _limits_cpu(decision: Decision) -> object:
    options = ("resources.cpus", "resources.cpu-quota", "resources.cpu-period")
    return decision.settings["ceilings.cpus"] or _injected(*options)(decision)


def _has_nvidia_hook(decision: Decision) -> bool:
    stages = (decision.spec.get("hooks") or {}).values()
    hooks = [hook for stage in stages if isinstance(stage, list) for hook in stage]
    return any(isinstance(hook, dict) and "nvidia-c" in str(hook.get("path")) for hook in hooks)


def _may_ask_for_devices(decision: Decision) -> bool:
    spec, settings = decision.spec, decision.settings
    names = ("NVIDIA_VISIBLE_DEVICES", "CUDA_VERSION", *settings["nvidia.swarm-resources"])
    variables = (spec.get("process") or {}).get("env") or ()
    prefixes = tuple(settings["cdi.annotation-prefixes"])
    return (
        any(entry.startswith(names) for entry in variables)
        or any("nvidia-container-devices" in m["destination"] for m in spec.get("mounts") or ())
        or any(name.startswith(prefixes) for name in spec.get("annotations") or ())
    )


def _may_lack_links(decision: Decision) -> bool:
    return bool(decision.grants or (decision.spec.get("linux") or {}).get("devices"))


_UNKNOWN_FIELDS = Step("unknown_fields.judge_unknown_fields", _has_unknown_fields, sandbox=True)
_DROP = Step("drop_capabilities.drop_capabilities", _injected("drop-capabilities"))
_PRIVILEGE = Step("privilege.judge_privilege", _closed("gates.privileged"), sandbox=True)
_USER = Step("identity.judge_user", _set("gates.min-uid", "gates.min-gid"), sandbox=True)
_PROCESS_EDITS = (
    Step("process.inject_env", _injected("env")),
    Step("process.inject_rlimits", _injected("rlimits")),
    Step("process.add_groups", _injected("additional-gids")),
    Step(
        "process.adjust_oom_score",
        _given("defaults.resources.oom-score-adj", "force.resources.oom-score-adj"),
    ),
    Step("hardening.forbid_new_privileges", _injected("no-new-privileges")),
)
_CARRY = Step("process.carry_device_edits", lambda d: d.made_with.get("carried"), audit=True)
_RESOURCES = Step("resources.inject_resources", _has_resources)
_CEILINGS = Step(
    "ceilings.enforce_ceilings", _set("ceilings.memory", "ceilings.cpus", "ceilings.pids-limit")
)
_GPU_LIMITS = Step(
    "gpu_limits.limit_gpus",
    _given("nvidia.allow-gpus", "nvidia.max-gpus", "nvidia.max-gpus-per-namespace"),
)
_CGROUP_KEYS = ("memory-high", "memory-min", "memory-oom-group", "cpu-idle", "cpu-burst")

CONFIG_STEPS = (
    _UNKNOWN_FIELDS,
    # What the policy takes away is not held against the bundle.
    _DROP,
    Step("hardening.protect_paths", _injected("masked-paths", "read-only-paths")),
    # The gates come before every addition, so they judge the bundle and not the policy.
    _PRIVILEGE,
    Step("namespaces.judge_host_namespaces", sandbox=True),
    Step("namespaces.judge_hostname", _has_hostname, sandbox=True),
    _USER,
    Step("exposure.judge_propagation", _closed("gates.shared-mounts"), sandbox=True),
    Step("exposure.judge_proc", _closed("gates.unmasked-proc"), sandbox=True),
    Step("binds.judge_binds", _given("gates.allow-ro-binds", "gates.allow-rw-binds"), sandbox=True),
    Step("allow_lists.judge_hooks", _given("gates.allow-hooks"), sandbox=True),
    Step("allow_lists.judge_mount_types", _given("gates.allow-mount-types"), sandbox=True),
    Step("allow_lists.judge_net_devices", _given("gates.allow-net-devices"), sandbox=True),
    Step("allow_lists.judge_sysctls", _given("gates.allow-sysctls"), sandbox=True),
    Step("allow_lists.judge_annotations", lambda d: runtime_annotations(d.spec), sandbox=True),
    # Requests are read before defaults are injected, so a default never counts as a request.
    Step("requests.inject_requested", _may_ask_for_devices, audit=True),
    Step("nvidia_hooks.remove_hooks", _has_nvidia_hook, sandbox=True, audit=True),
    Step("device_add.add_devices", _set("devices.add")),
    # The filter follows the steps that grant devices, and leaves their grants in place.
    Step("device_filter.filter_devices", sandbox=True),
    _GPU_LIMITS,
    Step("device_links.link_devices", _may_lack_links, audit=True),
    Step("image_loader.prepare_loader", lambda decision: decision.plan, audit=True),
    *_PROCESS_EDITS,
    Step("hardening.make_root_read_only", _injected("read-only-root")),
    Step("hardening.apply_seccomp", _injected("seccomp")),
    Step("mounts.inject_mounts", _injected("mounts", "tmpfs")),
    Step("shm.resize_shm", _injected("shm-size")),
    Step("additions.inject_sysctls", _injected("sysctls"), sandbox=True),
    Step("additions.inject_annotations", _injected("annotations")),
    Step("additions.inject_hooks", _injected("hooks")),
    _RESOURCES,
    _CEILINGS,
    Step("own_hooks.add_cgroup_hook", _given(*(f"cgroup.{key}" for key in _CGROUP_KEYS))),
    Step(
        "own_hooks.add_network_hook",
        _set("network.mtu", "network.egress-rate", "network.unreachable"),
        sandbox=True,
    ),
    Step("knative.judge_contract", _set("knative.serving-containers")),
)
PROCESS_STEPS = (_DROP, _USER, *_PROCESS_EDITS)
EXEC_STEPS = (_UNKNOWN_FIELDS, _DROP, _PRIVILEGE, _USER, _CARRY, *_PROCESS_EDITS)
UPDATE_STEPS = (
    _UNKNOWN_FIELDS,
    Step("limits.drop_device_rules", lambda d: d.made_with["is_cruns"], sandbox=True, audit=True),
    Step("limits.complete_cpu_limit", _limits_cpu),
    _RESOURCES,
    _CEILINGS,
    Step("limits.follow_with_swap", lambda decision: decision.made_with.get("added_swap")),
    Step("own_hooks.keep_cgroup_values", lambda d: d.made_with.get("hooks", {}).get("cgroup")),
)
TUNE_STEPS = (_CEILINGS,)
DEVICE_STEPS = (Step("device_leave.judge_added_devices", sandbox=True), _GPU_LIMITS)
