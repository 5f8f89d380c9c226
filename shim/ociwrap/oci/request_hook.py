"""The hook by which a CDI file from `ociwrap cdi generate` asks for a GPU. It is never run.

No file can exist at its path, so any other runtime fails, and quotes the path as its reason.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.oci.types import Hook

PATH = "/proc/this-GPU-needs-the-ociwrap-runtime"
# The first argument, which is the version of what is stored. The second is the GPU's id.
FORMAT = "ociwrap-request-1"


def is_own_request(hook: Hook) -> bool:
    return hook.get("path") == PATH
