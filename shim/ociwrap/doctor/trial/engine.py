"""Makes the trial's process like the engine's, so that a pod fails where the engine's would."""

import os
import resource
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import prctl  # type: ignore[import-untyped]

from ociwrap.base.errors import Failure
from ociwrap.host import cgroups
from ociwrap.install import crio
from ociwrap.install.daemons import Daemon, running, search_path
from ociwrap.install.engines import PodEngine
from ociwrap.install.node import pod_engine
from ociwrap.install.toml_config import value_at
from ociwrap.linux import namespaces

_RLIMITS = range(16)


@dataclass(frozen=True)
class Engine:
    name: str | None  # None if none runs. podman has no daemon, and so is like its caller
    pid: int | None
    environment: dict[str, str]  # what a runtime needs of it
    uses_systemd: bool = False


def find_engine(config: PodEngine | None) -> Engine:
    """Take the given engine, else the one that runs the pods, else Docker."""
    with suppress(Failure):  # there is none
        config = config or pod_engine()
        if config.daemon:
            environment = _environment(config.daemon, config.search_path)
            return Engine(config.name, config.daemon.pid, environment, _uses_systemd(config))
    for daemon in running("dockerd"):
        return Engine("docker", daemon.pid, _environment(daemon, search_path(daemon)))
    return Engine(None, None, {"PATH": search_path()})


def _environment(daemon: Daemon, path: str) -> dict[str, str]:
    """A snap's runtime needs its libraries. With NOTIFY_SOCKET, one would speak for the engine."""
    libraries = daemon.environment.get("LD_LIBRARY_PATH")
    return {"PATH": path, "LD_LIBRARY_PATH": libraries} if libraries else {"PATH": path}


def _uses_systemd(config: PodEngine) -> bool:
    try:
        if isinstance(config, crio.Config):
            manager: object = value_at(config.reported, ("crio", "runtime", "cgroup_manager"))
            return manager != "cgroupfs"
        return config.uses_systemd(next(iter(config.own_handlers), config.default_handler))
    except Failure:  # its config has been broken since it started. This driver works anywhere
        return False


def imitate(engine: Engine) -> None:
    """Give this process, and so each program that it runs, what the engine's children get."""
    os.environ["PATH"] = engine.environment["PATH"]
    if not engine.pid:
        return
    proc = Path(f"/proc/{engine.pid}")
    for kind in ("cgroup", "ipc", "net", "uts"):  # for the policy's hooks
        namespaces.join(f"{proc}/ns/{kind}")
    _join_cgroups(proc)
    for limit in _RLIMITS:
        with suppress(PermissionError):  # this process has less, and may not raise it
            resource.prlimit(0, limit, resource.prlimit(engine.pid, limit))
    with suppress(PermissionError):
        Path("/proc/self/oom_score_adj").write_text((proc / "oom_score_adj").read_text())
    _limit_capabilities(proc)


def _join_cgroups(proc: Path) -> None:
    """The agent's own have little memory and CPU, and end with its pod before all is cleared."""
    for line in (proc / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        hierarchy = controllers.removeprefix("name=")
        if not hierarchy and os.path.exists(f"{cgroups.ROOT}/unified/cgroup.procs"):
            hierarchy = "unified"
        with (
            suppress(OSError),
            open(f"{cgroups.ROOT}/{hierarchy}{path}/cgroup.procs", "r+") as file,
        ):
            file.write(str(os.getpid()))


def _limit_capabilities(proc: Path) -> None:
    """A program that root runs gets the bounding set, and the inheritable one."""
    status = (proc / "status").read_text()
    bounding = int(status.partition("CapBnd:")[2].split()[0], 16)
    prctl.cap_inheritable.limit()
    for capability in prctl.ALL_CAPS:
        if not bounding & (1 << capability):
            with suppress(OSError, ValueError):  # one that is newer than the kernel
                prctl.capbset.drop(capability)
