"""Runs another program for an answer. It has a deadline, and does not outlive this process."""

import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import prctl  # type: ignore[import-untyped]

from ociwrap.base.call import launcher_pid

Answer = subprocess.CompletedProcess[str]
_RUNTIME_SECONDS = 30


def run(
    command: list[str],
    seconds: int,
    env: dict[bytes, bytes] | None = None,
    cwd: str | None = None,
    prepare: Callable[[], None] = lambda: None,
) -> Answer:
    """Raises ChildProcessError if the program does not start, or does not end in time."""
    parent = os.getpid()

    def die_with_parent() -> None:
        prctl.set_pdeathsig(signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        prepare()

    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            cwd=cwd,
            errors="replace",
            preexec_fn=die_with_parent,
        )
    except OSError as error:
        raise ChildProcessError(error.strerror) from None
    try:
        output, errors = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        child.kill()  # and no wait: a process that is stuck in a driver does not die
        raise ChildProcessError(f"no answer in {seconds} s") from None
    return subprocess.CompletedProcess(command, child.returncode, output, errors)


def ask_runtime(command: list[str]) -> Answer:
    """Run the runtime with the environment that the engine gave the launcher, and Python lacks."""
    entries = []
    with suppress(OSError):  # under `spec --check`, the parent may be another user's
        entries = Path(f"/proc/{launcher_pid()}/environ").read_bytes().split(b"\0")
    env = dict(entry.partition(b"=")[::2] for entry in entries if entry.find(b"=") > 0)
    return run(command, _RUNTIME_SECONDS, env)
