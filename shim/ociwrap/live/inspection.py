"""What a running container is now, and where that differs from what was decided."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from ociwrap.base.types import Json
from ociwrap.decision.types import Outline
from ociwrap.host import limit_files
from ociwrap.linux import native
from ociwrap.linux.devices import ALWAYS_OPEN, Devices, DeviceSet
from ociwrap.live import network
from ociwrap.live.dev_directory import DevDirectory
from ociwrap.live.device_access import live_access
from ociwrap.live.network import Drift
from ociwrap.live.processes import processes
from ociwrap.oci.device_rules import granted_by
from ociwrap.oci.subject import FACTS
from ociwrap.oci.types import Resources
from ociwrap.state.records import subject_of
from ociwrap.state.running import RunningContainer
from ociwrap.state.types import Record

# Shown even where the container was given no limit.
_ALWAYS_SHOWN: Resources = {"memory": {"limit": -1}, "cpu": {"quota": -1}, "pids": {"limit": -1}}


def inspect(container: RunningContainer, record: Record) -> Json:
    outline, facts = record["outline"], subject_of(record).facts
    drift: Drift = []
    decision = {
        "policy": record["policy"],
        "policy_hash": record["policy_hash"],
        "mode": record["settings"]["mode"],
        "matched_rules": record["matched_rules"],
        **record["findings"],
    }
    report: Json = {
        "id": container.id,
        "status": "paused" if container.is_paused else "running",
        "pid": container.pid,
        "bundle": record["bundle"],
        **{name: facts.get(name) for name in FACTS},
        "decision": decision if record["maker"] else None,
        "limits": _limits(container, outline, drift),
        "devices": _devices(container, outline, drift),
        "processes": processes(container),
    }
    with _joined(container, "uts"), _joined(container, "net"):
        report |= {"hostname": socket.gethostname(), **network.read_state()}
        report["listening"] = _listening({process["pid"] for process in report["processes"]})
    if outline["hostname"] and outline["hostname"] != report["hostname"]:
        drift.append(("hostname", outline["hostname"], report["hostname"]))
    drift += network.differences(outline["hooks"].get("network", {}), report)
    report["drift"] = [dict(zip(("what", "decided", "live"), row, strict=True)) for row in drift]
    return report


def _limits(container: RunningContainer, outline: Outline, drift: Drift) -> list[Json]:
    cgroup, resources = container.cgroup, outline["resources"]
    old_weights = limit_files.has_old_weights(resources, cgroup)
    decided = limit_files.limits_of(_ALWAYS_SHOWN, cgroup)
    decided += limit_files.limits_of(resources, cgroup, old_weights)
    decided += limit_files.hook_limits(outline["hooks"].get("cgroup", {}), cgroup.is_v2)
    limits = []
    for option, file, value in limit_files.standing(decided):
        shown = cgroup.read(file)
        is_unlimited = value.split()[0] in ("max", "-1")
        if shown is None and is_unlimited:
            continue
        limits.append({"name": option, "file": file, "value": shown})
        if shown is not None and is_unlimited and shown.split()[0] == "max":
            continue
        if option == "pids-limit" and not resources.get("pids") and cgroup.unit:
            continue  # where nothing was decided, a scope gets systemd's own default
        if not limit_files.is_in_force(file, value, shown):
            drift.append((file, value, shown))
    return limits


def _devices(container: RunningContainer, outline: Outline, drift: Drift) -> list[Json]:
    granted = granted_by(outline["device_rules"] or [])
    device_nodes = DevDirectory(container).device_nodes()
    present = DeviceSet(list(device_nodes.values()))
    listed: list[tuple[str | None, Devices]] = list(device_nodes.items())
    listed += [
        (None, device)
        for device in granted.members()
        if granted.opens(device) and not (present.opens(device) or ALWAYS_OPEN.opens(device))
    ]
    cgroup = container.cgroup
    can_probe = cgroup.directory("devices") and not (cgroup.is_v2 and container.is_paused)
    probed = live_access(cgroup, [device for _, device in listed]) if can_probe else None
    devices = []
    for index, (path, device) in enumerate(listed):
        access = probed[index] if probed else None
        devices.append({"path": path, "device": device.numbers, "access": access})
        decided = device.with_access(granted.access_to(device)).without_access("m").access
        if access is not None and access != decided and not ALWAYS_OPEN.opens(device):
            what = f"access to {path or device.numbers}"
            drift.append((what, decided or "none", access or "none"))
    return devices


def _listening(pids: set[int]) -> list[Json]:
    """List the sockets on which these processes listen, and not those of the rest of the pod."""
    found = {
        ("tcp" if one.type == socket.SOCK_STREAM else "udp", *one.laddr): one.pid
        for one in psutil.net_connections("inet")
        if one.pid in pids
        and one.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
        and not one.raddr
    }
    names = ("protocol", "address", "port", "pid")
    return [dict(zip(names, (*key, pid), strict=True)) for key, pid in sorted(found.items())]


@contextmanager
def _joined(container: RunningContainer, namespace: str) -> Iterator[None]:
    own = os.open(f"/proc/self/ns/{namespace}", os.O_RDONLY)
    native.join_namespace(container.open(f"ns/{namespace}"))
    try:
        yield
    finally:
        native.join_namespace(own)
