"""GKE's prefix has moved, since Container-Optimized OS runs no program from the earlier one."""

import os
from contextlib import suppress

from ociwrap.base.errors import complain
from ociwrap.fleet import node

GKE_PREFIX = "/home/kubernetes/bin/ociwrap"
EARLIER_GKE_PREFIX = "/home/kubernetes/ociwrap"


def link_to_earlier_prefix(prefix: str) -> None:
    """Where the earlier one works, it has the agents' state, and running containers call it."""
    if prefix != GKE_PREFIX:
        return
    # This is also false on a filesystem that is mounted noexec.
    if not os.access(node.path(f"{EARLIER_GKE_PREFIX}/bin/ociwrap"), os.X_OK):
        return
    # It is there already, or cannot be written, which installing the program will report.
    with suppress(OSError):
        node.entry(prefix).symlink_to(EARLIER_GKE_PREFIX)
        complain(f"linked {prefix} to {EARLIER_GKE_PREFIX}, where the program is")
