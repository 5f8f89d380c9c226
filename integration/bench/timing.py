"""Times commands against each other, in interleaved rounds."""

import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.programs import compile_c

# A child of Python would start with Python's own peak.
_PEAK = """
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words)
{
    struct rusage usage;
    if (count > 1 && fork() == 0)
        execv(words[1], words + 1), _exit(1);
    return wait3(NULL, 0, &usage) < 0 || printf("%ld", usage.ru_maxrss) < 0;
}
"""
# An engine passes on no other descriptors, and with one a call would not be served.
_CLOSE_INHERITED = [
    (os.POSIX_SPAWN_CLOSE, int(fd))
    for fd in os.listdir("/proc/self/fd")[3:]
    if os.path.exists(f"/proc/self/fd/{fd}")
]


@dataclass
class Command:
    arguments: list[object]
    env: Mapping[str, str] = field(default_factory=dict)
    prepare: Callable[[], object] | None = None  # before each run, and not timed

    def milliseconds(self) -> float:
        if self.prepare:
            self.prepare()
        words = list(map(str, self.arguments))
        start = time.perf_counter()
        pid = os.posix_spawn(words[0], words, self.env, file_actions=_CLOSE_INHERITED)
        _, status = os.waitpid(pid, 0)
        if status:
            raise RuntimeError(f"{' '.join(words)} failed")
        return (time.perf_counter() - start) * 1000


def medians(commands: Mapping[str, Command], rounds: int) -> dict[str, float]:
    """The first two rounds fill the caches, and are not counted."""
    times = [
        {name: command.milliseconds() for name, command in commands.items()}
        for _ in range(rounds + 2)
    ]
    return {name: statistics.median(one[name] for one in times[2:]) for name in commands}


def report(work: str, figure: float, unit: str, most: float, detail: str = "") -> None:
    verdict = "met" if figure <= most else "MISSED"
    print(f"{work:44}{figure:7.2f} {unit:22} target {most:<5} {verdict:7}{detail}", flush=True)


def report_share(work: str, ours: float, theirs: float, most: float) -> None:
    report(work, ours / theirs, "of the peer's", most, f"{ours:.1f} ms against {theirs:.1f}")


def build_peak_meter(work: Path) -> Path:
    """Build a program that runs a command, and prints its peak memory in KiB."""
    return compile_c(_PEAK, work / "peak")
