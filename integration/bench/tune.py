"""One `ociwrap tune --all` against a `runc update` for each of 100 containers."""

import shlex
import statistics
from pathlib import Path

from integration.lab.components import RUNTIMES, need
from integration.lab.container import Container
from integration.lab.images import build_rootfs
from integration.lab.lab import Lab, open_lab

_CONTAINERS, _ROUNDS = 100, 15
_TARGET = 10


def compare() -> None:
    for name in ("debian-runc", "conda-runc"):
        with open_lab() as lab:
            _compare(lab, need(RUNTIMES[name]))


def _compare(lab: Lab, runc: Path) -> None:
    container = Container(lab, runc, build_rootfs(lab.work / "image"))
    container.set_policy('ceilings = { memory = "1g", cpus = 2, pids-limit = 1000 }')
    names = [f"c{number}" for number in range(_CONTAINERS)]
    for container.id in names:
        container.spec["linux"]["cgroupsPath"] = f"/{container.id}"
        container.start()

    def milliseconds(commands: list[tuple[object, ...]], pids: int) -> float:
        """Timed inside the lab, so that entering it is not counted."""
        lines = "\n".join(shlex.join(map(str, command)) for command in commands)
        script = f'start=$EPOCHREALTIME\n{lines}\necho "$start $EPOCHREALTIME"'
        start, end = map(float, lab.output("bash", "-ec", script, env=container.env).split())
        if (
            lab.output(
                "sh", "-c", "cat /sys/fs/cgroup/c*/pids.max /sys/fs/cgroup/pids/c*/pids.max 2>&-; :"
            ).split()
            != [str(pids)] * _CONTAINERS
        ):
            raise RuntimeError("the limits were not set")
        return (end - start) * 1000

    updates, tunes = [], []
    for turn in range(_ROUNDS):
        flags = (
            "--memory",
            f"{100 + turn}m",
            "--cpu-quota",
            50000,
            "--cpu-period",
            100000,
            "--pids-limit",
            100,
        )
        updates.append(
            milliseconds(
                [container.command("update", *flags, name, program=runc) for name in names], 100
            )
        )
        words = f"memory={200 + turn}m", "cpus=1.5", "pids-limit=200"
        tunes.append(milliseconds([container.command("tune", "--all", *words)], 200))
    update, tune = statistics.median(updates), statistics.median(tunes)
    verdict = "met" if update >= _TARGET * tune else "MISSED"
    print(
        f"{lab.output(runc, '--version').splitlines()[0]}, {_CONTAINERS} containers: "
        f"update {update:.0f} ms, tune {tune:.0f} ms: {update / tune:.1f} times as fast "
        f"(target {_TARGET}: {verdict})"
    )
