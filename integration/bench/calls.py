"""What each call costs, with /bin/true as the runtime. It needs no root."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from integration.bench.large_driver import build_large_driver
from integration.bench.timing import Command, build_peak_meter, medians, report
from tests.support import specs
from tests.support.programs import OCIWRAP

_TRUE = "/bin/true"
_PASSED_CALLS, _CREATES = 11, 2  # in the life of a pod with one container


class Calls:
    def __init__(self, work: Path) -> None:
        self._work = work

    def command(self, name: str, *words: object, policy: str = "") -> Command:
        (self._work / f"{name}.toml").write_text(f'runtime = "{_TRUE}"\n{policy}')
        env = {
            "OCIWRAP_POLICY": f"{self._work}/{name}.toml",
            "OCIWRAP_STATE_DIR": f"{self._work}/{name}",
        }
        return Command([OCIWRAP, *self._global_flags, *words], env)

    @property
    def _global_flags(self) -> list[object]:
        return ["--root", self._work / "root", "--log", self._work / "log", "--log-format", "json"]

    def create(self, name: str, spec: specs.Json, policy: str = "") -> Command:
        """Each run gets a new bundle and image."""
        bundle = self._work / f"{name}-bundle"

        def prepare() -> None:
            shutil.rmtree(bundle, ignore_errors=True)
            (specs.write_bundle(bundle, spec) / "rootfs/etc").mkdir(parents=True)
            shutil.copy("/etc/ld.so.cache", bundle / "rootfs/etc")
            (self._work / "log").write_text("")

        command = self.command(name, "create", "--bundle", bundle, "c1", policy=policy)
        command.prepare = prepare
        return command

    def peer(self, program: Path, like: Command) -> Command:
        config = self._work / "peer.toml"
        config.write_text(f'[nvidia-container-runtime]\nruntimes = ["{_TRUE}"]\n')
        return Command(
            [program, *like.arguments[1:]],
            {"NVIDIA_CTK_CONFIG_FILE_PATH": str(config)},
            like.prepare,
        )


def compare(work: Path, peer: Path | None) -> None:
    calls = Calls(work)
    made = calls.create("made", specs.pod())
    made.milliseconds()
    probe = specs.captured_path("containerd-exec-process")
    passed = {
        "start": ["start", "c1"],
        "state": ["state", "c1"],
        "kill": ["kill", "c1", "15"],
        "delete": ["delete", "c1"],
    }
    quick = {verb: calls.command("made", *words) for verb, words in passed.items()}
    probed = calls.create("probed", specs.pod())
    probed.milliseconds()
    quick["exec"] = calls.command("probed", "exec", "--process", probe, "--detach", "c1")
    quick["true"] = Command([_TRUE])
    times = medians(quick, 400)
    for verb in passed:
        report(verb, times[verb] - times["true"], "ms over the runtime", 0.5)
    report("a repeated exec", times["exec"] - times["true"], "ms over the runtime", 1)

    driver = build_large_driver(work / "driver")
    rules = "".join(
        f'[[rule]]\nname = "r{n}"\nmatch.namespace = "n{n}-*"\ndefaults.env.N = {n}\n'
        for n in range(200)
    )
    slow = {
        "create": calls.create("plain", specs.pod()),
        "create with 1 of 8 GPUs and 55 libraries": calls.create(
            "gpu", specs.with_gpu_marker(specs.pod(), "0"), driver.policy
        ),
        "create with 200 rules": calls.create("rules", specs.pod(), rules),
    }
    others = {
        "python": Command([sys.executable, "-I", "-S", "-c", "pass"]),
        "true": quick["true"],
        "kill": quick["kill"],
    }
    if peer:
        others |= {
            "peer create": calls.peer(peer, slow["create"]),
            "peer kill": calls.peer(peer, quick["kill"]),
        }
    times = medians(slow | others, 100)
    for name in slow:
        detail = f"{times[name]:.1f} ms against {times['python']:.1f}"
        report(
            name,
            times[name] / times["python"],
            "times a bare Python",
            1.75 if name == "create" else 2.5,
            detail,
        )
    measure = [build_peak_meter(work), *slow["create"].arguments]
    peak = subprocess.check_output(list(map(str, measure)), env=dict(slow["create"].env))
    report("create", int(peak) * 1024 / 1e6, "MB at its peak", 14)
    if peer:
        ours, theirs = (
            _PASSED_CALLS * (times[f"{who}kill"] - times["true"])
            + _CREATES * (times[f"{who}create"] - times["true"])
            for who in ("", "peer ")
        )
        report(
            "added over a pod's 13 calls",
            ours / theirs,
            "of the peer's",
            0.65,
            f"{ours:.0f} ms against {theirs:.0f}",
        )
    _compare_growth(calls)


def _many_rules(count: int) -> str:
    return "".join(
        f'[[rule]]\nname = "r{n}"\nmatch.namespace = "team-*"\ndefaults.env.N{n} = 1\n'
        for n in range(count)
    )


_GROWERS: dict[str, Callable[[specs.Json, int], object]] = {
    "mounts": lambda spec, n: specs.with_bind(
        spec, "/dev/full" if n % 2 else "/dev/kmsg", f"/m/{n}"
    ),
    "variables": lambda spec, n: specs.with_env(spec, f"V{n}=1"),
    "devices": lambda spec, n: specs.with_device(spec, f"/dev/d{n}", "c", 62, n),
    "rules": lambda spec, n: None,
}


def _compare_growth(calls: Calls) -> None:
    """The work is what a create costs beyond one with none of them."""
    common = 'force.env.TZ = "UTC"\ndefaults.tmpfs = "/tmp"\ndevices.keep-allocated = false\n'
    for kind, grow in _GROWERS.items():
        commands = {}
        few = 10_000 if kind == "variables" else 500  # enough to stand out from the noise
        for count in (0, few, 10 * few):
            spec = json.loads(json.dumps(specs.pod()))
            for number in range(count):
                grow(spec, number)
            policy = common + (_many_rules(count) if kind == "rules" else "")
            commands[str(count // few)] = calls.create(f"{kind}{count}", spec, policy)
        times = medians(commands, 15)
        some, many = times["1"] - times["0"], times["10"] - times["0"]
        report(
            f"{10 * few} {kind} against {few}",
            many / some,
            "times the work",
            10,
            f"{many:.1f} ms against {some:.1f}",
        )
