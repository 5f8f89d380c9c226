"""What only the driver's NVML library knows: index order, MIG UUIDs, brand and CUDA version."""

from __future__ import annotations

import sys

from ociwrap import cache, files
from ociwrap.errors import shorten
from ociwrap.lean import load_json
from ociwrap.nvidia.kernel import Kernel, NoDriver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.nvidia.installation import Installation
    from ociwrap.spec.access import Json

_TIMEOUT_SECONDS = 30


def complete(kernel: Kernel, installation: Installation) -> str | None:
    """Fills in the kernel's GPUs, and returns the CUDA version. A failure is never cached."""
    known = installation.libraries()
    libraries = [known.get(name, "") for name in ("libnvidia-ml.so.1", "libcuda.so.1")]
    key = [kernel.fingerprint(), list(map(files.stamp_of, libraries)), cache.code_stamps(__file__)]
    path = cache.path_for("nvml", installation.root)
    answer = cache.read(path, key)
    if answer is None:
        answer = _probe(libraries) if libraries[0] else {}
        if None not in answer.get("gpus", ()):
            cache.write(path, key, answer)
    if not answer and not kernel.faults:  # without NVML; its order is nearly always this one
        for index, gpu in enumerate(kernel.gpus):
            gpu.index = index
    for index, facts in enumerate(answer.get("gpus", ())):
        if facts:
            _complete_gpu(kernel, index, facts)
    version: str | None = answer.get("cuda")
    return version


def _complete_gpu(kernel: Kernel, index: int, facts: Json) -> None:
    for gpu in kernel.gpus:
        if gpu.uuid == facts["uuid"] if gpu.uuid else gpu.minor == facts["minor"]:
            gpu.index, gpu.uuid = index, facts["uuid"]
            gpu.brand, gpu.architecture = facts["brand"], facts["architecture"]
            for mig in gpu.migs:
                for slot, found in enumerate(facts["migs"]):
                    if found and found["instances"] == mig.instances:
                        mig.index, mig.uuid = slot, found["uuid"]


def _probe(libraries: list[str]) -> Json:
    """In a process of its own, since the library can crash or hang."""
    import subprocess

    script = __file__.removesuffix(".py") + "_probe.py"
    probe = subprocess.Popen(
        [sys.executable, "-I", "-S", script, *libraries, *sys.path],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd="/",
        errors="replace",
    )
    try:
        output, errors = probe.communicate(timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        probe.kill()  # and no wait: a process that is stuck in the driver does not die
        cause = f"no answer in {_TIMEOUT_SECONDS} s"
    else:
        if probe.returncode == 0:
            answer: Json = load_json(output.splitlines()[-1])
            return answer
        cause = shorten(errors.strip().rpartition("\n")[2]) or f"exit status {probe.returncode}"
    raise NoDriver(f"NVML failed ({cause}); check nvidia-smi, or name whole GPUs by UUID")
