"""A rule that simply refuses."""

from ociwrap.decision.case import Case
from ociwrap.decision.findings import Remedy


def refuse_by_rule(case: Case) -> None:
    """Refuse the container, in the operator's words."""
    if reason := case.settings["refuse"]:
        case.refuse("rule.refuse", "annotations", reason, Remedy.reset("refuse"))
