"""The engines and the kubelet that run on this machine, and asking their programs."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ociwrap.base.call import variable
from ociwrap.base.errors import Failure, shorten
from ociwrap.base.flags import go_flags
from ociwrap.base.lean import STANDARD_PATH
from ociwrap.host.programs import run

_WAIT_SECONDS = 60
# With one of these words an engine's program answers a question, and is no daemon.
_QUESTIONS = frozenset(("config", "status", "publish", "oci-hook", "--version"))


@dataclass(frozen=True)
class Daemon:
    program: str
    arguments: list[str]
    environment: dict[str, str]
    directory: Path
    service: str | None
    started: float
    pid: int

    def flag(self, *names: str) -> str | None:
        """Return the last value of a flag, which may go by several names."""
        flags = go_flags(self.arguments)
        return next((flags[name][-1] for name in names if name in flags), None)

    def path(self, *flags: str) -> Path | None:
        value = self.flag(*flags)
        return self.directory / value if value else None


def running(name: str) -> list[Daemon]:
    """List the host's daemons of this name."""
    found = []
    for process in psutil.process_iter(["name"]):
        with suppress(psutil.Error, OSError):
            if process.info["name"] == name and process.uids().real == 0:
                arguments, service = process.cmdline()[1:], _service_of(process.pid)
                if _is_the_hosts(process.pid, service) and _QUESTIONS.isdisjoint(arguments):
                    place = process.environ(), Path(process.cwd()), service
                    identity = process.create_time(), process.pid
                    found.append(Daemon(process.exe(), arguments, *place, *identity))
    return found


def _service_of(pid: int) -> str | None:
    cgroups = Path(f"/proc/{pid}/cgroup").read_text()
    found = re.search(r":(name=systemd)?:.*/([^/\n]+)\.service$", cgroups, re.MULTILINE)
    return found[2] if found else None


def _is_the_hosts(pid: int, service: str | None) -> bool:
    """Leave containers out, since we run a daemon's program."""

    def shares(name: str, other: str = "self") -> bool:
        return os.path.samefile(f"/proc/{pid}/{name}", f"/proc/{other}/{name}")

    if shares("ns/mnt"):
        return True
    # A service may have mounts of its own, and so have we, in the agent's trial of a policy.
    return shares("ns/pid") and shares("root") and (bool(service) or shares("ns/mnt", "1"))


def restart_command(daemon: Daemon | None, usual: str, *words: str) -> str:
    """Name the daemon's own service, unless it was started by hand from another, such as ssh."""
    service = daemon and daemon.service
    is_its_own = service and any(word in service for word in (usual, *words))
    return f"systemctl restart {service if is_its_own else usual}"


def search_path(daemon: Daemon | None = None) -> str:
    """Return the PATH on which a daemon, or else this program, finds others."""
    own = daemon.environment.get("PATH") if daemon else variable("PATH")
    return f"{own}:{STANDARD_PATH}" if own else STANDARD_PATH


def find_program(name: str) -> str | None:
    return shutil.which(name, path=search_path())


class Rejection(Failure):
    """A program ran, and said no. The message is its last words."""


def ask(command: list[str], directory: Path, environment: dict[str, str] | None = None) -> str:
    """Run one of an engine's programs, and return what it printed."""
    more = {os.fsencode(name): os.fsencode(text) for name, text in (environment or {}).items()}
    try:
        result = run(command, _WAIT_SECONDS, os.environb | more, str(directory))
    except ChildProcessError as error:
        raise Failure(f"cannot run {command[0]}: {error}; try again, or reinstall it") from None
    if result.returncode:
        said = shorten(result.stderr.strip().rpartition("\n")[2], 500)
        raise Rejection(said or f"{command[0]} exits with {result.returncode}, and says nothing")
    return result.stdout


def version_of(program: str) -> tuple[int, int]:
    found = re.search(r"(\d+)\.(\d+)", ask([program, "--version"], Path("/")))
    if not found:
        raise Failure(f"{program} --version names no version; reinstall it")
    return int(found[1]), int(found[2])
