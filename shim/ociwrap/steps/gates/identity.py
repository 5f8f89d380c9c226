"""A container that two engines' annotations name differently. One of them is forged."""

from ociwrap.decision.case import Case


def judge_identity(case: Case) -> None:
    """Refuse a container whose identity is in conflict."""
    if conflict := case.subject.conflict:
        message = f"{conflict}; remove the pod's own io.kubernetes.* annotations and labels"
        case.refuse("identity.conflict", "annotations", message)
