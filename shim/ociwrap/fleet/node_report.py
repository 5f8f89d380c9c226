"""What an agent leaves on its Node for `ociwrap status`, beside its labels and its condition.

It is an annotation, so it needs no right that the agent lacks, and it outlasts the agent.
"""

import json
from dataclasses import asdict, dataclass

from ociwrap.fleet.options import node_label

VERSION = 1
# On a Node, this annotation with the value "off" has its agents switch ociwrap off.
SWITCH = "ociwrap/switch"


@dataclass(frozen=True, order=True)
class PodFinding:
    """A running pod that is not as the policy in force would have it."""

    namespace: str
    name: str
    is_unjudged: bool  # one of its containers started without the policy
    rules: tuple[str, ...]  # the ids by which the policy, enforced, would refuse it

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class NodeReport:
    release: str | None  # of the program that the engine calls
    is_default: bool  # the handler is meant for pods that name no class too
    rejection: str | None  # why the node does not take what the chart offers
    pods: tuple[PodFinding, ...] | None  # None until they have been looked at

    def as_text(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, separators=(",", ":"))


def annotation_of(handler: str) -> str:
    return f"{node_label(handler)}.report"


def read_report(text: str | None) -> NodeReport | None:
    """Return None for one that is absent, damaged, or of another version."""
    try:
        stored = json.loads(text or "")
        if stored["version"] != VERSION:
            return None
        pods = stored["pods"]
        if pods is not None:
            pods = tuple(
                PodFinding(pod["namespace"], pod["name"], pod["is_unjudged"], tuple(pod["rules"]))
                for pod in pods
            )
        return NodeReport(stored["release"], stored["is_default"], stored["rejection"], pods)
    except (ValueError, KeyError, TypeError):
        return None
