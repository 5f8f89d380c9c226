"""Runs another program, which does not outlive the thread that started it."""

import marshal
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ociwrap.base.call import launcher_pid
from ociwrap.host import starter

Answer = subprocess.CompletedProcess[str]
_RUNTIME_SECONDS = 30


class NotEntered(ChildProcessError):
    """The program was not started, since it could not be given its namespaces."""


def start(
    command: list[str],
    env: dict[bytes, bytes] | None = None,
    namespaces: Sequence[str] = (),
    view: tuple[str, str] | None = None,
    **options: Any,
) -> "subprocess.Popen[str]":
    """Start a program with Popen's options, in the namespaces that these files of /proc name.

    `view` is a directory, and another in whose place only this program sees it.
    """
    given = dict(os.environb if env is None else env)
    # By a pipe, since anyone can read a process's arguments. The archive's Python has no memfd.
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb") as request:
        script = [sys.executable, "-I", "-S", "-Xutf8", starter.__file__, str(reading)]
        child = subprocess.Popen(script, pass_fds=[reading], errors="replace", **options)
        marshal.dump((os.getpid(), command, given, list(namespaces), view), request)
    return child


def run(
    command: list[str],
    seconds: int,
    env: dict[bytes, bytes] | None = None,
    cwd: str | None = None,
    namespaces: Sequence[str] = (),
    view: tuple[str, str] | None = None,
) -> Answer:
    """Raises ChildProcessError if the program does not start, or does not end in time."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:
        child = start(command, env, namespaces, view, cwd=cwd, **streams)
    except OSError as error:
        raise ChildProcessError(error.strerror) from None
    try:
        output, errors = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        child.kill()  # and no wait: a process that is stuck in a driver does not die
        raise ChildProcessError(f"no answer in {seconds} s") from None
    if child.returncode == starter.FAILED:
        if errors.startswith(starter.NOT_ENTERED):
            raise NotEntered(errors.removeprefix(starter.NOT_ENTERED).strip())
        if errors.startswith(starter.NOT_STARTED):
            raise ChildProcessError(errors.removeprefix(starter.NOT_STARTED).strip())
    return subprocess.CompletedProcess(command, child.returncode, output, errors)


def ask_runtime(command: list[str]) -> Answer:
    """Run the runtime with the environment that the engine gave the launcher, and Python lacks."""
    entries = []
    with suppress(OSError):  # under `spec --check`, the parent may be another user's
        entries = Path(f"/proc/{launcher_pid()}/environ").read_bytes().split(b"\0")
    env = dict(entry.partition(b"=")[::2] for entry in entries if entry.find(b"=") > 0)
    return run(command, _RUNTIME_SECONDS, env)
