"""`make demo`: checks a bundle, runs it in runc, and looks at the result from inside."""

import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from integration.lab.components import RUNTIMES, Missing, need
from integration.lab.container import Container
from integration.lab.images import build_rootfs
from integration.lab.lab import open_lab
from tests.support import specs
from tests.support.programs import OCIWRAP
from tests.support.stand_in_driver import StandInDriver

_POLICY = 'defaults.env = { TZ = "UTC" }\n'
# Each question, the command that answers it, and how the answer under ociwrap must start.
_QUESTIONS = (
    ("forbidden /dev/kmsg", "ls /dev/kmsg 2>/dev/null || echo gone", "gone"),
    ("default TZ", "echo ${TZ:-unset}", "UTC"),
    ("GPU node", "ls /dev/nvidia[0-9]* 2>/dev/null || echo none", "/dev/nvidia"),
    ("driver library", "probe cuda || true", "libcuda.so.1 loaded"),
)
_SCRIPT = "\n".join(command for _, command, _ in _QUESTIONS)


def _heading(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


def _ask_too_much(spec: specs.Json) -> specs.Json:
    return specs.with_gpu_marker(specs.with_device(spec, "/dev/kmsg", "c", 1, 11), "0")


def _choose_policy(work: Path) -> str:
    _heading("The policy")
    policy = _POLICY
    if Path("/proc/driver/nvidia/version").exists():
        print("This machine's NVIDIA driver is used.\n")
    else:
        print("This machine has no NVIDIA driver, so a stand-in is used: real ELF libraries")
        print("and device nodes, with no GPU behind them.\n")
        policy += StandInDriver(work / "stand-in-driver").policy
    print(textwrap.indent(policy, "    "), end="")
    return policy


def _check(bundle: Path) -> None:
    _heading("ociwrap spec --check, on a bundle that asks for /dev/kmsg and GPU 0")
    subprocess.run([OCIWRAP, "spec", "--check", "--policy", "policy.toml"], cwd=bundle, check=True)


def _check_and_run() -> int:
    runc = need(RUNTIMES["debian-runc"])
    with open_lab(shows_software=True) as lab:
        container = Container(lab, runc, build_rootfs(lab.work / "image"))
        container.set_policy(_choose_policy(lab.work))
        _ask_too_much(container.spec)
        container.write(_SCRIPT)
        _check(container.bundle)

        _heading("Inside the container")
        bare, wrapped = (container.run(_SCRIPT, program) for program in (runc, OCIWRAP))
    if errors := bare.stderr + wrapped.stderr:
        sys.exit(f"demo: {errors}")
    rows = list(zip(_QUESTIONS, bare.stdout.splitlines(), wrapped.stdout.splitlines(), strict=True))
    print(f"    {'':22}{'under runc':16}under ociwrap, then runc")
    for (question, _, _), before, after in rows:
        print(f"    {question:22}{'not found' if 'cannot open' in before else before:16}{after}")
    return not all(after.startswith(expected) for (_, _, expected), _, after in rows)


def _check_only(why: Missing) -> int:
    with tempfile.TemporaryDirectory() as directory:
        bundle = specs.write_bundle(Path(directory), _ask_too_much(specs.plain()))
        build_rootfs(bundle / "rootfs")
        (bundle / "policy.toml").write_text(_choose_policy(bundle))
        _check(bundle)
    _heading(f"Left out: running the bundle and looking inside it, because {why}")
    return 0


def main() -> int:
    try:
        return _check_and_run()
    except Missing as missing:
        return _check_only(missing)


if __name__ == "__main__":
    sys.exit(main())
