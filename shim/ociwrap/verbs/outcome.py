"""Tells the engine of a decision: warnings for --log, or the one line of a refusal."""

from __future__ import annotations

from ociwrap.errors import Failure, summarise

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.call import Reply
    from ociwrap.decision import Decision, Finding

# A privileged container has a finding for every device of the host.
_SHOWN_PER_RULE = 3


def announce(decision: Decision, reply: Reply) -> None:
    if decision.violations:
        reasons = "; ".join(_line_per_rule(decision.violations))
        raise Failure(f"refused by policy {decision.policy}: {reasons}")
    removals = [edit for edit in decision.edits if edit.remedy]
    for line in _line_per_rule(removals + decision.warnings):
        reply.warn(line)


def _line_per_rule(findings: list[Finding]) -> list[str]:
    by_rule: dict[str, list[str]] = {}
    for finding in findings:
        remedy = f" (to allow: {finding.remedy})" if finding.remedy else ""
        by_rule.setdefault(finding.rule, []).append(f"{finding.path}: {finding.message}{remedy}")
    return [
        f"[{rule}] {summarise(texts, _SHOWN_PER_RULE, '; ')}" for rule, texts in by_rule.items()
    ]
