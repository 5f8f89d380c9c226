"""A running container's processes, and the devices that they hold."""

import os
from contextlib import suppress
from typing import Any

import psutil

from ociwrap.live.container import Container
from ociwrap.live.nodes import device_of


def processes(container: Container) -> list[dict[str, Any]]:
    found = []
    for pid in container.cgroup.pids():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            with process.oneshot():
                details = {"pid": pid, "uid": process.uids().effective, "name": process.name()}
                details["rss"] = process.memory_info().rss
            found.append(details | {"open_devices": _open_devices(process)})
    return found


def _open_devices(process: psutil.Process) -> list[str]:
    """Held by a descriptor or by a mapping. psutil's own list has regular files only."""
    found = set()
    for kind in ("fd", "map_files"):
        with suppress(OSError):
            for entry in os.scandir(f"/proc/{process.pid}/{kind}"):
                with suppress(OSError):
                    # A stat of anything else could hang on a filesystem that the container serves.
                    is_in_dev = os.readlink(entry.path).startswith("/dev/")
                    if is_in_dev and (device := device_of(entry.stat())):
                        found.add(device.numbers)
    return sorted(found)
