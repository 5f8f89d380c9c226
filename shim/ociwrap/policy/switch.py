"""The node's off switch. launcher/off.c is what obeys it, and the two must agree."""

import os
import stat

from ociwrap.base.errors import printable, shorten
from ociwrap.policy.names import CONFIG_DIRECTORY

OFF_FILE = f"{CONFIG_DIRECTORY}/off"
SWITCH = "ociwrap/switch"  # the annotation of a Node by which its agents are asked to write that
# By these words an agent knows its own file. It leaves any other alone.
BY_ANNOTATION = f"the Node has the annotation {SWITCH}"
_NO_REASON = "no reason is given"
_BYTES_READ = 4096


def reason_for_off(path: str = OFF_FILE) -> str | None:
    """Return the operator's reason, safe to print, or None while the node is on."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode) or status.st_size == 0:
        return None
    try:
        with open(path, "rb") as file:
            line = file.readline(_BYTES_READ)
    except OSError:  # the launcher does not need to read it
        return "its reason cannot be read"
    return shorten(printable(line.decode(errors="replace").strip())) or _NO_REASON


def notice_while_off() -> str | None:
    """Word the switch for a command whose answer would otherwise seem to hold now."""
    reason = reason_for_off()
    if reason is None:
        return None
    return describe_off(reason)


def describe_off(reason: str) -> str:
    remedy = f"remove {OFF_FILE}"
    if reason == BY_ANNOTATION:  # the agent would write the file again
        remedy = f"run 'kubectl annotate node NAME {SWITCH}-'"
    return f"this node is switched off ({reason}), so no container is judged; {remedy}"
