"""The container by which `doctor` and the agent have an engine show that it calls ociwrap.

`create` answers it with a failure, which the engine hands back. So whoever imitates it gains
nothing, and nothing is left to clean up. The other ends are install/proof.py for a pod's sandbox,
and doctor/container_proof.py for Docker and podman.
"""

from __future__ import annotations

from ociwrap.oci.access import items
from ociwrap.oci.reader import Reader
from ociwrap.oci.schema import CONFIG
from ociwrap.oci.subject import identify

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.base.call import Call
    from ociwrap.oci.bundle import Bundle

NAMESPACE = "ociwrap.proof"  # Kubernetes allows no dot there, so no pod is taken for it
PROGRAM = f"/{NAMESPACE}"  # an older Docker passes no annotations on
REACHED = "this container only shows that the engine calls ociwrap"
# The flags that a handler's options decide, and that change how a container is made.
_FLAGS = ("no-new-keyring", "no-pivot", "systemd-cgroup")


def is_proof(bundle: Bundle) -> bool:
    """Read the config itself, which a policy whose mode is off never does."""
    if NAMESPACE.encode() not in bundle.original:
        return False
    spec = Reader(bundle.config_path).read(bundle.original, CONFIG)
    namespace = identify(spec.get("annotations") or {}).namespace
    return namespace == NAMESPACE or items(spec, "process.args") == [PROGRAM]


def answer_to_proof(call: Call, policy_name: str) -> str:
    flags = " ".join(flag for flag in _FLAGS if call.flag(flag) == "true")
    return f"{REACHED} under the policy {policy_name}; nothing was started (flags: {flags})"
