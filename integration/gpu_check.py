"""For a host with a real GPU: runs nvidia-smi and a CUDA call in a container that has GPU 0.

Usage: python -m integration.gpu_check [POLICY_LINE...]
"""

import subprocess
import sys
from pathlib import Path

from integration.lab.components import RUNTIMES, Missing, need
from integration.lab.container import Container
from integration.lab.images import build_rootfs
from integration.lab.lab import open_lab
from tests.support import specs
from tests.support.programs import OCIWRAP, compile_c

_CHECKS = {"nvidia-smi": "nvidia-smi && nvidia-smi -L", "CUDA": "cuda-call"}


def main(policy_lines: list[str]) -> int:
    with open_lab(shows_software=True) as lab:
        container = Container(lab, need(RUNTIMES["debian-runc"]), build_rootfs(lab.work / "image"))
        container.set_policy("\n".join(policy_lines))
        if subprocess.run([OCIWRAP, "gpu", "list", "--policy", container.policy]).returncode:
            return 1
        source = Path(__file__).with_name("lab") / "cuda_call.c"
        compile_c(source.read_text(), container.rootfs / "bin/cuda-call", "-std=gnu11")
        specs.with_gpu_marker(container.spec, "0")
        failed = []
        for name, script in _CHECKS.items():
            result = container.run(script)
            print(
                f"\n== {name}, in a container\n{result.stdout}{result.stderr}", end="", flush=True
            )
            failed += [name] if result.returncode else []
    print(f"\nFAILED: {', '.join(failed)}" if failed else "\nPASSED")
    return bool(failed)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except Missing as missing:
        sys.exit(f"gpu-check: {missing}")
