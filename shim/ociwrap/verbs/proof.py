"""The sandbox by which `doctor` and the agent have an engine show that it calls ociwrap.

`create` answers it with a failure, which the engine hands back. So nothing is admitted unjudged,
and nothing is left to clean up. The other end is install/proof.py.
"""

from __future__ import annotations

from ociwrap.oci.subject import identify

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.base.call import Call
    from ociwrap.decision.case import Case

NAMESPACE = "ociwrap.proof"  # Kubernetes allows no dot there, so no pod is taken for it
ANSWER = "this sandbox only shows that the engine calls ociwrap"
# The flags that a handler's options decide, and that change how a container is made.
FLAGS = ("no-new-keyring", "no-pivot", "systemd-cgroup")


def answer_to_proof(call: Call, case: Case) -> str | None:
    """Return None for any other container."""
    if identify(case.subject.annotations).namespace != NAMESPACE:
        return None
    flags = " ".join(flag for flag in FLAGS if call.flag(flag) == "true")
    return f"{ANSWER} (flags: {flags}; policy: {case.asked.selection.policy};)"
