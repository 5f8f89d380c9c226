"""Keeps `ociwrap serve` running on the node, for as long as the agent runs."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

import prctl  # type: ignore[import-untyped]

from ociwrap.base.lean import STANDARD_PATH
from ociwrap.linux import native

_PAUSE_SECONDS = 5
# It serves only the callers whose namespaces it shares. The last takes the pod's /proc away.
_NAMESPACES = ("cgroup", "ipc", "net", "uts", "mnt")


def keep_serving(program: str) -> None:
    threading.Thread(target=_run_again_and_again, args=[program], daemon=True).start()


def _run_again_and_again(program: str) -> None:
    while True:
        with suppress(OSError, subprocess.SubprocessError):  # the agent has yet to install it
            subprocess.run([program, "serve"], env={"PATH": STANDARD_PATH}, preexec_fn=_enter)
        time.sleep(_PAUSE_SECONDS)


def _enter() -> None:
    for kind in _NAMESPACES:
        native.join_namespace(os.open(f"/proc/1/ns/{kind}", os.O_RDONLY))
    prctl.set_pdeathsig(signal.SIGKILL)
