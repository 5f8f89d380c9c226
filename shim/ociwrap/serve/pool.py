"""Keeps the workers waiting. It judges nothing itself, so each starts from the same clean state."""

import fcntl
import gc
import importlib
import os
import pkgutil
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from ociwrap.base import files
from ociwrap.base.errors import complain
from ociwrap.serve.worker import Traits, traits_of, work

_PACKAGES = ("linux", "oci", "decision", "steps", "nvidia", "judge", "verbs")
_MODULES = (
    "host.image",
    "host.ld_cache",
    "state.audit",
    "state.handoff",
    "state.admitted",
    "host.runtime",
    "host.cdi_registry",
)
# Beside the sockets, for `doctor`: how many calls this server has taken.
COUNT = "taken"
_LOOK_SECONDS = 1
_USUAL_CALL_SECONDS = _PAUSE_AFTER_FAILURE = 0.05


def serve(directory: str, launcher: str, count: int, is_current: Callable[[], bool]) -> None:
    """Serve until ociwrap has been upgraded, or the directory has been removed."""
    # Before the imports, which are then no older than this launcher.
    own, stamp = traits_of(os.getpid(), launcher), files.stamp_of(launcher)
    _import_the_judged_verbs()
    lock = _take(directory)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps the workers
    gc.freeze()
    slots: dict[int, str] = {}  # by the pipe of the worker that waits there

    def start(slot: str) -> None:
        taken, tell_taken = os.pipe()
        _fork(slot, own, tell_taken, [lock, taken, *slots])
        os.close(tell_taken)
        slots[taken] = slot

    _publish(calls := 0)
    for number in range(count):
        start(str(number))
    while os.fstat(lock).st_nlink and stamp == files.stamp_of(launcher) and is_current():
        for taken in select.select(slots, [], [], _LOOK_SECONDS)[0]:
            if os.read(taken, 1):  # preparing the next would slow this call down
                select.select([taken], [], [], _USUAL_CALL_SECONDS)
                _publish(calls := calls + 1)
            else:  # it died without a call, and so might the next
                time.sleep(_PAUSE_AFTER_FAILURE)
            os.close(taken)
            start(slots.pop(taken))


def _publish(calls: int) -> None:
    with suppress(OSError):  # a full disk must not end the server
        files.write_atomically(COUNT, str(calls).encode())


def _import_the_judged_verbs() -> None:
    for name in _MODULES:
        importlib.import_module(f"ociwrap.{name}")
    for name in _PACKAGES:
        package = importlib.import_module(f"ociwrap.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("_probe"):  # a script
                importlib.import_module(module.name)


def _take(directory: str) -> int:
    """Make the directory ours and the working one, once no other server has it."""
    files.make_private_directory(directory.rpartition("/")[0])
    files.make_private_directory(directory)
    lock = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        complain(f"another server has {directory}; this one takes over when that ends")
        fcntl.flock(lock, fcntl.LOCK_EX)
    os.fchdir(lock)
    for name in os.listdir():
        files.remove(name)
    return lock


def _fork(slot: str, own: Traits, tell_taken: int, not_its_own: list[int]) -> None:
    if os.fork():
        return
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for fd in not_its_own:
            os.close(fd)
        # Whatever goes wrong, the launcher judges the call again, and then reports the cause.
        with suppress(Exception):
            work(slot, own, tell_taken)
    finally:
        os._exit(0)
