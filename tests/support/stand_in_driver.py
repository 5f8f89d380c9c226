"""A stand-in for an NVIDIA driver: its /proc files, and real ELF libraries that drive nothing."""

import platform
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import compile_c

VERSION = "570.86.15"
CUDA_VERSION = 12080
# Majors that Linux keeps for local use. No driver answers there, so an open that the cgroup
# allows gives ENXIO, and a real GPU on the machine is never touched.
MAJOR, UVM_MAJOR = 60, 61
MULTIARCH = f"usr/lib/{platform.machine()}-linux-gnu"


@dataclass(frozen=True)
class Gpu:
    address: str
    minor: int
    uuid: str


# In index order, which is not that of the minors.
GPUS = (
    Gpu("0000:17:00.0", 3, "GPU-aaaaaaaa-0000-4000-8000-000000000000"),
    Gpu("0000:65:00.0", 0, "GPU-bbbbbbbb-1111-4111-8111-111111111111"),
    Gpu("0000:ca:00.0", 1, "GPU-cccccccc-2222-4222-8222-222222222222"),
)

_CUDA = f"int cuDriverGetVersion(int *version) {{ *version = {CUDA_VERSION}; return 0; }}"
_NVML = f'const char *standInVersion(void) {{ return "{VERSION}"; }}'
_SMI = """
#include <stdio.h>
const char *standInVersion(void);
int main(void) { return printf("stand-in nvidia-smi, driver %s\\n", standInVersion()) < 0; }
"""


class StandInDriver:
    def __init__(self, root: Path, libraries: str = MULTIARCH, programs: str = "usr/bin") -> None:
        self.root = root
        self.libraries = root / libraries
        self._write_proc()
        self.add_library("libcuda", "libcuda.so.1", _CUDA)
        nvml = self.add_library("libnvidia-ml", "libnvidia-ml.so.1", _NVML)
        self.add_library("libnvidia-gpucomp", f"libnvidia-gpucomp.so.{VERSION}", "int unused;")
        compile_c(_SMI, root / programs / "nvidia-smi", str(nvml))

    @property
    def policy(self) -> str:
        return "".join(f'nvidia.{key}-root = "{self.root}"\n' for key in ("driver", "dev", "proc"))

    def add_library(self, name: str, soname: str, source: str, version: str = VERSION) -> Path:
        path = self.libraries / f"{name}.so.{version}"
        compile_c(source, path, "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{soname}")
        if not (self.libraries / soname).exists():
            (self.libraries / soname).symlink_to(path.name)
        return path

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def _write_proc(self) -> None:
        self.write(
            "proc/driver/nvidia/version",
            f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {VERSION}  Release Build\n"
            "GCC version:  gcc version 12.2.0\n",
        )
        self.write(
            "proc/devices",
            f"Character devices:\n  1 mem\n {MAJOR} nvidia\n {MAJOR} nvidiactl\n"
            f" {UVM_MAJOR} nvidia-uvm\n\nBlock devices:\n  7 loop\n",
        )
        for gpu in GPUS:
            self.write(
                f"proc/driver/nvidia/gpus/{gpu.address}/information",
                f"Model: \t\t Stand-in GPU\nIRQ:   \t\t 16\nGPU UUID: \t {gpu.uuid}\n"
                f"Bus Type: \t PCIe\nBus Location: \t {gpu.address}\n"
                f"Device Minor: \t {gpu.minor}\nGPU Excluded:\t No\n",
            )
