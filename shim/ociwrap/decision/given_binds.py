"""Binds within the system that a container was given by the node, and did not choose."""

from __future__ import annotations

from ociwrap.base.lean import clean_path
from ociwrap.decision.allocated import Allocated
from ociwrap.decision.engine_binds import is_added_by_engine
from ociwrap.decision.exposure import exposed_by, real_source
from ociwrap.decision.own_files import SHARED_FILES, SHORTEST_ID, OwnFiles, is_in_pod, uid_of_pod
from ociwrap.host.cdi_registry import cdi_registry
from ociwrap.host.host import Unreadable
from ociwrap.oci.access import destination, is_read_only, items

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.oci.cdi_types import CdiMount
    from ociwrap.oci.types import Mount

# The options that CDI's library adds in a user namespace.
_ID_MAPS = ("idmap", "ridmap")


def was_given(case: Case, mount: Mount) -> bool:
    try:
        real = exposed_by(case, mount)[0].real
        return (
            is_added_by_engine(case, mount, real)
            or _is_engines(case, mount, real)
            or _is_of_an_unnamed_pod(case, mount)
            or came_with_a_device(case, mount)
        )
    except Unreadable:  # nothing shows that it was
        return False


def came_with_a_device(case: Case, mount: Mount) -> bool:
    """Test for a bind of a CDI file's, or of a device plugin's answer."""
    try:
        real = exposed_by(case, mount)[0].real
        return _is_from_cdi(case, mount, real) or _is_from_a_plugin(case, mount, real)
    except Unreadable:  # nothing shows that it did
        return False


def _is_engines(case: Case, mount: Mount, real: str) -> bool:
    """Test for what an engine binds from its own store when it is asked for it by name."""
    if case.subject.namespace:  # a pod can name none of these
        return False
    parts = real.split("/")
    for at, part in enumerate(parts):
        below = parts[at + 1 :]
        if part == "volumes" and "_data" in below[1:3]:  # nerdctl has a namespace before the name
            return True
        # As by `--network container:NAME`, a volume plugin, or a mount of an image.
        if len(part) >= SHORTEST_ID and part.isalnum():
            is_shared = "/".join(below).removeprefix("userdata/") in SHARED_FILES
            if is_shared or below[:1] == ["propagated-mount"]:
                return True
            if below[:1] == ["merged"] and is_read_only(mount):
                return True
    return False


def _is_of_an_unnamed_pod(case: Case, mount: Mount) -> bool:
    """Under cri-dockerd, or with `kubernetes = false`, only its cgroup has a pod's uid."""
    uid = uid_of_pod(case)
    return uid != case.subject.pod_uid and OwnFiles(case, uid).has(mount)


def _is_from_cdi(case: Case, mount: Mount, real: str) -> bool:
    """Test for a CDI device's mount. A hostPath cannot copy its options or its device nodes."""
    options = [option for option in mount.get("options") or () if option not in _ID_MAPS]
    return any(
        [option for option in entry.get("options", ()) if option not in _ID_MAPS] == options
        and real_source(case.host, entry["hostPath"]) == real
        for entry in case.shared(_mounts_of_cdi_devices).get(destination(mount), ())
    )


def _mounts_of_cdi_devices(case: Case) -> dict[str, list[CdiMount]]:
    """List, by destination, the mounts of each CDI device whose device nodes the container has."""
    nodes = {clean_path(node["path"]) for node in items(case.spec, "linux.devices")}
    found: dict[str, list[CdiMount]] = {}
    for file in cdi_registry(case.host, case.settings).files:
        file.load()
        for device in file.document.get("devices", ()):
            edits = file.document.get("containerEdits", {}), device["containerEdits"]
            needed = {clean_path(n["path"]) for one in edits for n in one.get("deviceNodes", ())}
            if needed <= nodes:
                for entry in (entry for one in edits for entry in one.get("mounts", ())):
                    found.setdefault(clean_path(entry["containerPath"]), []).append(entry)
    return found


def _is_from_a_plugin(case: Case, mount: Mount, real: str) -> bool:
    return is_in_pod(case) and any(
        clean_path(target) == destination(mount)
        and (is_read_only(mount) or not must_be_read_only)
        and real_source(case.host, source) == real
        for source, target, must_be_read_only in case.shared(Allocated).to_container.mounts
    )
