"""NVIDIA's real files, from Debian, under a stand-in for the kernel module of their version."""

from pathlib import Path

from integration.lab.components import NVIDIA, need
from tests.support.stand_in_driver import MULTIARCH, VERSION, StandInDriver


class RealDriver:
    def __init__(self, directory: Path) -> None:
        self.libraries = need(NVIDIA / MULTIARCH / "nvidia/current")
        self.version = max(p.name for p in self.libraries.glob("libcuda.so.*")).split(".so.")[1]
        self.module = StandInDriver(directory)
        stated = directory / "proc/driver/nvidia/version"
        stated.write_text(stated.read_text().replace(VERSION, self.version))
        self.policy = self.module.policy.replace(str(directory), str(NVIDIA), 1)
