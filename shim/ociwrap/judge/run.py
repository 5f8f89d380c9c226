"""The one way from a config to a decision, for `create` and `spec --check` alike."""

from __future__ import annotations

from ociwrap.base.errors import Failure
from ociwrap.decision.case import Case, Question
from ociwrap.decision.findings import Finding
from ociwrap.judge import order
from ociwrap.oci.access import items
from ociwrap.oci.reader import Reader
from ociwrap.oci.schema import CONFIG
from ociwrap.oci.subject import identify
from ociwrap.policy.select import Selection, is_always_off, select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from ociwrap.decision.findings import Findings
    from ociwrap.decision.manifest import Manifest
    from ociwrap.host.host import Host
    from ociwrap.oci.subject import Subject
    from ociwrap.oci.types import Spec
    from ociwrap.policy.types import Policy


def judge_config(
    data: bytes,
    source: str,
    policy: Policy,
    host: Host,
    is_advisory: bool = False,
    manifest: Manifest | None = None,
    labels: Mapping[str, str] | None = None,
) -> Case:
    case = read_config(data, source, policy, host, is_advisory, manifest=manifest, labels=labels)
    run_steps(order.CREATE, case)
    return case


def read_config(
    data: bytes,
    source: str,
    policy: Policy,
    host: Host,
    is_advisory: bool = False,
    command: str = "",
    runtime: str = "",
    manifest: Manifest | None = None,
    labels: Mapping[str, str] | None = None,
) -> Case:
    """Open the case of a config, with no findings yet. `source` names the config in messages.

    `labels` are those of the container's namespace, in place of what the host knows.
    """
    reader = Reader(source)
    spec: Spec = {} if is_always_off(policy) and not is_advisory else reader.read(data, CONFIG)
    kinds = [entry["type"] for entry in items(spec, "linux.namespaces")]
    if len(kinds) != len(set(kinds)):  # an older crun would use the last
        index = next(at for at, kind in enumerate(kinds) if kind in kinds[:at])
        raise Failure(f"{source}: linux.namespaces[{index}] repeats {kinds[index]}; keep one")
    subject = identify(spec.get("annotations") or {}, policy["settings"]["kubernetes"])
    subject.namespace_labels = labels
    asked = Question(
        "create",
        subject,
        select_on(host, policy, subject),
        is_advisory=is_advisory,
        unknown_fields=reader.unknown_fields,
        runtime=runtime,
        command=command,
        manifest=manifest,
    )
    return Case(asked, spec, host)


def select_on(host: Host, policy: Policy, subject: Subject) -> Selection:
    """Select a container's settings. The host is asked for labels only if a rule hangs on them."""
    selection = select(policy, subject)
    if not selection.open_rules:
        return selection
    is_needed = selection.settings["mode"] == "enforce"
    try:
        subject.namespace_labels = host.namespace_labels(subject, is_needed)
    except Failure as failure:
        selection.why_open = str(failure)
        return selection
    return select(policy, subject)


def blank_case(policy: Policy, host: Host) -> Case:
    """Open a case with an empty spec, under the policy's own settings."""
    selection = Selection(policy["name"], policy["hash"], policy["settings"], [])
    return Case(Question("create", identify({}), selection), {}, host)


def run_steps(phases: Sequence[order.Phase], case: Case) -> None:
    """Run each phase's steps. In audit mode most run only on a copy, whose findings then warn."""
    if case.settings["mode"] == "off":
        return
    enforced = case if case.is_enforcing else case.trial()
    judging = order.WITHOUT_LABELS if case.asked.selection.open_rules else phases
    for phase in dict.fromkeys((*judging, *phases)):
        if phase in judging:
            _run_phase(phase, enforced)
        if enforced is not case and phase in order.ACT_IN_AUDIT_MODE:
            _run_phase(phase, case)
    if enforced is not case:
        _report_trial(enforced.found, case.found)


def _run_phase(phase: order.Phase, case: Case) -> None:
    for step in phase(case):
        step(case)


def _report_trial(trial: Findings, real: Findings) -> None:
    """Turn what enforcing would have done, beyond what was really done, into warnings."""
    seen = {
        (found.rule_id, found.message) for found in real.edits + real.violations + real.warnings
    }
    for findings, audited, prefix in (
        (trial.violations, "violation", "audit mode, would refuse: "),
        (trial.edits, "edit", "audit mode, not applied: "),
        (trial.warnings, "", ""),
    ):
        real.warnings += [
            Finding(found.rule_id, found.path, prefix + found.message, found.remedy, audited)
            for found in findings
            if (found.rule_id, found.message) not in seen
        ]
