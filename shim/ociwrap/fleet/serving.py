"""Keeps `ociwrap serve` running on the node, for as long as the agent runs."""

import threading
import time
from contextlib import suppress

from ociwrap.fleet import node
from ociwrap.host import programs

_PAUSE_SECONDS = 5
# It serves only the callers whose namespaces it shares. The last takes the pod's /proc away.
_NAMESPACES = [f"/proc/1/ns/{kind}" for kind in ("cgroup", "ipc", "net", "uts", "mnt")]


def keep_serving(program: str) -> None:
    threading.Thread(target=_run_again_and_again, args=[program], daemon=True).start()


def _run_again_and_again(program: str) -> None:
    while True:
        with suppress(OSError):
            if node.can_run(program):  # if not, the agent has yet to install it, or says why
                programs.start([program, "serve"], node.ENVIRONMENT, _NAMESPACES).wait()
        time.sleep(_PAUSE_SECONDS)
