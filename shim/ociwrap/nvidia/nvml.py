"""What only the driver's NVML library knows: index order, MIG UUIDs, brand and CUDA version."""

from __future__ import annotations

from ociwrap.base.lean import load_json
from ociwrap.nvidia.kernel import Kernel, NoDriver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.base.types import Json
    from ociwrap.host.host import Host
    from ociwrap.nvidia.installation import Installation

_TIMEOUT_SECONDS = 30


def complete(host: Host, kernel: Kernel, installation: Installation) -> str | None:
    """Fill in the kernel's GPUs, and return the CUDA version. A failure is never cached."""
    known = installation.libraries()
    libraries = [known.get(name, "") for name in ("libnvidia-ml.so.1", "libcuda.so.1")]
    answer = host.cached(
        ("nvml", installation.root),
        [kernel.fingerprint(), list(map(host.stamp, libraries))],
        lambda: _probe(host, libraries) if libraries[0] else {},
        is_whole=lambda answer: _is_whole(kernel, answer),
    )
    if not answer and not kernel.faults:  # without NVML; its order is nearly always this one
        for index, gpu in enumerate(kernel.gpus):
            gpu.index = index
    for index, facts in enumerate(answer.get("gpus", ())):
        if facts:
            _complete_gpu(kernel, index, facts)
    version: str | None = answer.get("cuda")
    return version


def _is_whole(kernel: Kernel, answer: Json) -> bool:
    """NVML leaves out a GPU or a MIG device that is not ready, and the key does not show when."""
    if not answer:  # there is no NVML to ask
        return True
    gpus = answer["gpus"]
    if None in gpus or len(gpus) < len(kernel.gpus):
        return False
    known_migs = [mig for gpu in gpus for mig in gpu["migs"] if mig]
    return len(known_migs) >= sum(len(gpu.migs) for gpu in kernel.gpus)


def _complete_gpu(kernel: Kernel, index: int, facts: Json) -> None:
    for gpu in kernel.gpus:
        if gpu.uuid == facts["uuid"] if gpu.uuid else gpu.minor == facts["minor"]:
            gpu.index, gpu.uuid = index, facts["uuid"]
            gpu.brand, gpu.architecture = facts["brand"], facts["architecture"]
            for mig in gpu.migs:
                for slot, found in enumerate(facts["migs"]):
                    if found and found["instances"] == mig.instances:
                        mig.index, mig.uuid = slot, found["uuid"]


def _probe(host: Host, libraries: list[str]) -> Json:
    """Ask NVML in a process of its own, since the library can crash or hang."""
    script = __file__.removesuffix(".py") + "_probe.py"
    try:
        answer: Json = load_json(host.run_python(script, libraries, _TIMEOUT_SECONDS))
    except ChildProcessError as cause:
        remedy = "check nvidia-smi, or name whole GPUs by UUID"
        raise NoDriver(f"NVML failed ({cause}); {remedy}") from None
    return answer
