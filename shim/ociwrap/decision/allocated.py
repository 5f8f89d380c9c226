"""What the kubelet allocated to the container of a case."""

from ociwrap.decision.case import Case
from ociwrap.decision.own_files import OwnFiles, uid_of_pod
from ociwrap.host.allocations import Allocation, NoCheckpoint, read_entries
from ociwrap.host.host import Unreadable
from ociwrap.linux.devices import Devices
from ociwrap.oci.access import items


class Allocated:
    """Empty if the checkpoint proves nothing, and then `fault` says why."""

    def __init__(self, case: Case) -> None:
        """Raises Unreadable, but only if the question is advisory."""
        self.to_container = self.to_pod = Allocation([])
        self.fault = ""
        uid = uid_of_pod(case)
        name = case.subject.facts.get("container") or _name_in_kubelets_files(case, uid)
        try:
            entries = [entry for entry in read_entries(case.host) if entry["PodUID"] == uid]
            self.to_pod = Allocation(entries)
            self.to_container = Allocation([one for one in entries if one["ContainerName"] == name])
        except NoCheckpoint as fault:
            self.fault = str(fault)
        except Unreadable as error:
            if case.asked.is_advisory:
                raise
            self.fault = str(error)


def _name_in_kubelets_files(case: Case, uid: str) -> str | None:
    """cri-dockerd names no container, but each has its termination log in a folder of its name."""
    sources = (mount.get("source") or "" for mount in items(case.spec, "mounts"))
    below = (source.partition(f"/pods/{uid}/containers/")[2] for source in sources)
    names = {path.partition("/")[0] for path in below if path}
    return names.pop() if len(names) == 1 else None


def devices_from_kubelet(case: Case) -> list[Devices]:
    """List the devices of the container's plugins and of its pod's raw block claims."""
    host, found = case.host, []
    try:
        paths = list(case.shared(Allocated).to_container.devices)
        # An author can add a second such directory, but cannot hide the real one.
        if len(kubelets := case.shared(OwnFiles).kubelets) == 1:
            top = f"{min(kubelets)}/pods/{case.subject.pod_uid}/volumeDevices"
            paths += [(path, "rwm") for path in host.expand("*/*", top)]
        for path, access in paths:
            found += [device.with_access(access) for device in host.devices_at(path).values()]
    except Unreadable:  # nothing shows that any more were allocated
        pass
    return found
