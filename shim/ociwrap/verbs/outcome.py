"""Tells of a decision: the audit log, warnings for --log, or the one line of a refusal."""

from __future__ import annotations

import posix

from ociwrap.errors import Failure, summarise
from ociwrap.lean import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from ociwrap.call import Call, Reply
    from ociwrap.decision import Decision, Finding

# A privileged container has a finding for every device of the host.
_SHOWN_PER_RULE = 3


class Audited:
    """Logs the decision when the block ends, with the failure if there is one."""

    def __init__(self, call: Call, decision: Decision, reply: Reply) -> None:
        self.call = call
        self.reply = reply
        self.decision = decision

    def __enter__(self) -> Audited:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        decision = self.decision
        if error or decision.edits or decision.warnings:
            from ociwrap.audit import log_decision

            cause = str(error) if isinstance(error, Failure) else error and "ociwrap crashed"
            fault = log_decision(self.call.verb, self.call.container_id(), decision, cause or None)
            if fault and self.call.verb != "exec":
                self.reply.warn(fault)


def refusal_of(decision: Decision) -> str:
    return f"refused by policy {decision.policy}: {'; '.join(_line_per_rule(decision.violations))}"


def announce(decision: Decision, reply: Reply, told: Sequence[str] = ()) -> list[str]:
    """Returns a mark for each warning. `told` has earlier marks: a probe must not fill --log."""
    if decision.violations:
        raise Failure(refusal_of(decision))
    findings = [edit for edit in decision.edits if edit.remedy] + decision.warnings
    marks = [digest(ascii((found.rule, found.message)).encode()) for found in findings]
    new = [found for found, mark in zip(findings, marks, strict=True) if mark not in told]
    for line in _line_per_rule(new):
        reply.warn(line)
    return [
        mark
        for found, mark in zip(findings, marks, strict=True)
        if found.path.startswith("process")
    ]


def carry_out_effects(decision: Decision, warn: Callable[[str], None]) -> None:
    posix.umask(0o022)  # the engine's may keep a container's users out of a new directory
    for finding, action, is_needed in decision.effects:
        try:
            if action:
                action()
        except OSError as error:
            place = f"{error.filename}: " if isinstance(error.filename, str) else ""
            message = f"failed ({place}{error.strerror}): {finding.message}"
            decision.edits.remove(finding)
            if is_needed:
                raise Failure(f"[{finding.rule}] {finding.path}: {message}") from None
            decision.warn(finding.rule, finding.path, message)
            warn(f"[{finding.rule}] {finding.path}: {message}")


def _line_per_rule(findings: list[Finding]) -> list[str]:
    by_rule: dict[str, list[str]] = {}
    for finding in findings:
        remedy = f" (to allow: {finding.remedy})" if finding.remedy else ""
        by_rule.setdefault(finding.rule, []).append(f"{finding.path}: {finding.message}{remedy}")
    return [
        f"[{rule}] {summarise(texts, _SHOWN_PER_RULE, '; ')}" for rule, texts in by_rule.items()
    ]
