"""A container whose rules depend on its namespace's labels, while those are not known."""

from ociwrap.base.errors import shorten, summarise
from ociwrap.decision.case import Case

_SHOWN = 3


def describe_unknown_labels(case: Case) -> str:
    selection, namespace = case.asked.selection, shorten(case.subject.namespace or "")
    rules = summarise([f'"{name}"' for name in selection.open_rules], _SHOWN)
    needs = (
        f"the rule {rules} needs" if len(selection.open_rules) == 1 else f"the rules {rules} need"
    )
    return f"{needs} the labels of the namespace {namespace}, but {selection.why_open}"


def refuse_without_labels(case: Case) -> None:
    """Refuse the container for now. The kubelet tries a pod's sandbox again and again."""
    message = f"{describe_unknown_labels(case)}; it is judged once the node's agent can read them"
    case.refuse("namespace.unknown", "annotations", message)
