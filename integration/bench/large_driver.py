"""A stand-in driver of a real one's size: 8 GPUs and 55 libraries."""

from pathlib import Path

from tests.support.stand_in_driver import GPUS, StandInDriver

_GPUS, _LIBRARIES = 8, 55


def build_large_driver(root: Path) -> StandInDriver:
    driver = StandInDriver(root)
    listed = [f"gpu {gpu.uuid} {gpu.minor} 0" for gpu in GPUS]
    for minor in range(4, 4 + _GPUS - len(GPUS)):
        uuid = f"GPU-0000000{minor}-0000-4000-8000-000000000000"
        information = f"GPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n"
        driver.write(f"proc/driver/nvidia/gpus/0000:d{minor}:00.0/information", information)
        listed.append(f"gpu {uuid} {minor} 0")
    driver.set_nvml(*listed)
    # As on a real host, so that the container has to be finished.
    driver.write("proc/driver/nvidia/params", "ModifyDeviceFiles: 1\n")
    for number in range(_LIBRARIES - 3):
        driver.add_library(f"libnvidia-part{number}", f"libnvidia-part{number}.so.1", "int unused;")
    return driver
