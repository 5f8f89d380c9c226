"""The one way from a config to a decision, for `create` and `spec --check` alike."""

from __future__ import annotations

from ociwrap.decision import Decision, Finding
from ociwrap.errors import Failure
from ociwrap.policy.select import Subject, select_settings
from ociwrap.spec.access import items
from ociwrap.spec.reader import Reader
from ociwrap.spec.schema import CONFIG
from ociwrap.step_order import CONFIG_STEPS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.host import Host
    from ociwrap.policy.keys import Policy
    from ociwrap.step_order import Step


def judge_config(
    data: bytes, source: str, policy: Policy, host: Host, advisory: bool = False
) -> Decision:
    decision = read_config(data, source, policy, advisory)
    run_steps(CONFIG_STEPS, host, decision)
    return decision


def read_config(data: bytes, source: str, policy: Policy, advisory: bool = False) -> Decision:
    """A decision with its settings, and no findings yet.

    `advisory` is for `spec --check`, where a host fact that cannot be read only warns.
    """
    reader = Reader(source)
    always_off = policy["settings"]["mode"] == "off" and not policy["rules"]
    spec = {} if always_off and not advisory else reader.read(data, CONFIG)
    kinds = [entry["type"] for entry in items(spec, "linux.namespaces")]
    if len(kinds) != len(set(kinds)):  # an older crun would use the last
        index = next(at for at, kind in enumerate(kinds) if kind in kinds[:at])
        raise Failure(f"{source}: linux.namespaces[{index}] repeats {kinds[index]}; keep one")
    subject = Subject.of(spec, policy["settings"]["kubernetes"])
    settings, matched_rules = select_settings(policy, subject)
    decision = Decision(spec, policy["name"], policy["hash"], settings, subject)
    decision.advisory = advisory
    decision.matched_rules = matched_rules
    decision.unknown_fields = reader.unknown_fields
    return decision


def run_steps(steps: tuple[Step, ...], host: Host, decision: Decision) -> None:
    mode = decision.settings["mode"]
    if mode == "off":
        return
    trial = decision.trial() if mode == "audit" else None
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
