"""`doctor`: whether the kubelet's checkpoint can be read, and agrees with the running kubelet."""

from collections.abc import Callable

from ociwrap.base.errors import Failure, count, summarise
from ociwrap.doctor.diagnosis import Diagnosis, error, ok, warning
from ociwrap.doctor.pod_resources import HeldDevice, held_devices
from ociwrap.host.allocations import CHECKPOINT, REWRITE, Allocation, NoCheckpoint, read_entries
from ociwrap.host.host import Host, Unreadable

_CHECK = "allocations"


def check_allocations(host: Host, ask: Callable[[], set[HeldDevice]] = held_devices) -> Diagnosis:
    """The kubelet is asked before and after, so that a pod which comes or goes is left out."""
    held, silence = _attempt(ask)
    try:
        entries = read_entries(host)
        Allocation(entries)
    except NoCheckpoint as fault:
        remedy = f"{REWRITE}; if that does not help, upgrade ociwrap"
        return error(_CHECK, f"{fault}, so no pod gets a GPU by a variable or a mount", remedy)
    except Unreadable as fault:
        return warning(_CHECK, str(fault), "run this as root")
    has = f"the kubelet's checkpoint has {count(len(entries), 'allocation')}"
    if silence:
        return ok(_CHECK, f"{has}, which could not be compared, as {silence}")
    held &= _attempt(ask)[0]
    recorded = {
        (entry["ContainerName"], entry.get("ResourceName"), device_id)
        for entry in entries
        for device_id in _ids(entry.get("DeviceIDs"))
    }
    if lacking := {d.pod for d in held if (d.container, d.resource, d.id) not in recorded}:
        pods = summarise(sorted(lacking), 3)
        message = f"{CHECKPOINT} lacks devices that the kubelet has allocated to {pods}"
        return error(_CHECK, message, f"{REWRITE}, and then delete those pods")
    in_use = count(len(held), "device")
    return ok(_CHECK, f"{has}, and agrees with its API, which lists {in_use} in use")


def _attempt(ask: Callable[[], set[HeldDevice]]) -> tuple[set[HeldDevice], str]:
    try:
        return ask(), ""
    except Failure as failure:
        return set(), str(failure)


def _ids(by_numa_node: object) -> list[str]:
    lists = by_numa_node.values() if isinstance(by_numa_node, dict) else ()
    return [str(one) for ids in lists if isinstance(ids, list) for one in ids]
