"""The steps in their order, and the one way from a config to a decision."""

from __future__ import annotations

from ociwrap.decision import Decision, Finding
from ociwrap.policy.select import Subject, select_settings
from ociwrap.spec.reader import read_config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ociwrap.host import Host
    from ociwrap.policy.keys import Policy, Settings
    from ociwrap.spec.access import Json


class Step:
    """A function in ociwrap.steps. Its module is imported only when there is work for it."""

    def __init__(
        self,
        name: str,
        needed: Callable[[Json, Settings], object] = lambda spec, settings: True,
        *,
        sandbox: bool = False,
        audit: bool = False,
    ) -> None:
        self.module, _, self.function = name.partition(".")
        self.needed = needed
        self.applies_to_sandbox = sandbox
        self.acts_in_audit_mode = audit

    def run(self, host: Host, decision: Decision) -> None:
        if decision.subject.is_sandbox and not self.applies_to_sandbox:
            return
        if self.needed(decision.spec, decision.settings):
            module = __import__(f"ociwrap.steps.{self.module}", fromlist=[self.function])
            getattr(module, self.function)(decision.spec, decision.settings, host, decision)


def _set(*keys: str) -> Callable[[Json, Settings], bool]:
    return lambda spec, settings: any(settings.get(key) for key in keys)


def _may_ask_for_gpu(spec: Json, settings: Settings) -> bool:
    variables = (spec.get("process") or {}).get("env") or ()
    return (
        any(entry.startswith(("NVIDIA_VISIBLE_DEVICES=", "CUDA_VERSION=")) for entry in variables)
        or any(
            "nvidia-container-devices" in (mount.get("destination") or "")
            for mount in spec.get("mounts") or ()
        )
        or any(name.startswith("cdi.k8s.io/") for name in spec.get("annotations") or ())
    )


# Requests are read before defaults are injected, so a default never counts as a request.
# The device filter follows the steps that grant devices, and leaves their grants in place.
CONFIG_STEPS = (
    Step("privilege.judge_privilege", sandbox=True),
    Step("namespaces.judge_host_namespaces", sandbox=True),
    Step("gpus.inject_gpus", _may_ask_for_gpu, audit=True),
    Step("device_add.add_devices", _set("devices.add")),
    Step("device_filter.filter_devices", sandbox=True),
    Step("process.inject_env", _set("defaults.env", "force.env")),
    Step("process.inject_rlimits", _set("defaults.rlimits", "force.rlimits")),
    Step(
        "mounts.inject_mounts",
        _set("defaults.mounts", "defaults.tmpfs", "force.mounts", "force.tmpfs"),
    ),
)


def judge_config(
    data: bytes, source: str, policy: Policy, host: Host, advisory: bool = False
) -> Decision:
    """`advisory` is for `spec --check`, where a host fact that cannot be read only warns."""
    always_off = policy["settings"]["mode"] == "off" and not policy["rules"]
    spec = {} if always_off and not advisory else read_config(data, source)
    subject = Subject.of(spec, policy["settings"]["kubernetes"])
    settings, matched_rules = select_settings(policy, subject)
    decision = Decision(spec, policy["name"], settings, subject, advisory)
    decision.matched_rules = matched_rules
    run_steps(CONFIG_STEPS, host, decision)
    return decision


def run_steps(steps: tuple[Step, ...], host: Host, decision: Decision) -> None:
    mode = decision.settings["mode"]
    if mode == "off":
        return
    trial = None
    if mode == "audit":
        trial = Decision(
            _copy(decision.spec),
            decision.policy,
            decision.settings,
            decision.subject,
            decision.advisory,
        )
    for step in steps:
        if trial:
            step.run(host, trial)
        if not trial or step.acts_in_audit_mode:
            step.run(host, decision)
    if trial:
        _report_trial(trial, decision)


def _report_trial(trial: Decision, decision: Decision) -> None:
    """Turns what enforcing would have done, beyond what was really done, into warnings."""
    real = decision.edits + decision.violations + decision.warnings
    seen = {(finding.rule, finding.message) for finding in real}
    for findings, audited, prefix in (
        (trial.violations, "violation", "audit mode, would refuse: "),
        (trial.edits, "edit", "audit mode, not applied: "),
        (trial.warnings, "", ""),
    ):
        decision.warnings += [
            Finding(finding.rule, finding.path, prefix + finding.message, finding.remedy, audited)
            for finding in findings
            if (finding.rule, finding.message) not in seen
        ]


def _copy(table: Json) -> Json:
    def copy_value(value: object) -> object:
        if isinstance(value, list):
            return [copy_value(item) for item in value]
        return _copy(value) if isinstance(value, dict) else value

    return {key: copy_value(value) for key, value in table.items()}
