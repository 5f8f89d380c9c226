"""Giving a container a device, for the steps that do so."""

from __future__ import annotations

from ociwrap.devices import Devices, granted_by
from ociwrap.lean import clean_path
from ociwrap.spec.access import ensure, insert_mount, items, mounts_at, namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.spec.access import Json


def grant_access(spec: Json, decision: Decision, device: Devices) -> bool:
    """Adds a cgroup rule unless one already gives this access. Returns whether it did."""
    # A node with no access is still to be left in place.
    decision.grants.append(device if device.access else device.with_access("m"))
    if set(device.access) <= set(
        granted_by(items(spec, "linux.resources.devices")).access_to(device)
    ):
        return False
    ensure(spec, "linux.resources.devices", []).append(device.as_rule())
    return True


def grant_node(
    spec: Json,
    decision: Decision,
    device: Devices,
    path: str,
    host_path: str,
    fields: Json | None = None,
) -> bool:
    """Adds the node and its rule. Returns whether the spec changed.

    `fields` has the node's mode and owner, where they are not to be the usual ones.
    """
    decision.host_nodes.setdefault(device.numbers, host_path)
    changed = grant_access(spec, decision, device)
    if namespace(spec, "user") and host_path != path:
        # There the runtime cannot make a node, and would bind the host's node of the same path.
        if mounts_at(spec, path):
            return changed
        bind = {"destination": path, "type": "bind", "source": host_path}
        insert_mount(spec, {**bind, "options": ["bind", "nosuid", "noexec"]})
        return True

    # The cgroup is the boundary. Inside it, whichever user the container runs may open the node.
    mode = (0o444 if "r" in device.access else 0) | (0o222 if "w" in device.access else 0)
    node = {"path": path, "type": device.kind, "major": device.major, "minor": device.minor}
    node |= {"fileMode": mode, "uid": 0, "gid": 0} if fields is None else fields
    nodes = ensure(spec, "linux.devices", [])
    for index, existing in enumerate(nodes):
        if clean_path(existing["path"]) == path:
            same_device = Devices.of_node(existing).numbers == device.numbers
            file_mode = existing.get("fileMode")
            is_open = fields is None and (file_mode is None or file_mode & mode == mode)
            if existing == node or (same_device and is_open):
                return changed
            nodes[index] = node
            return True
    nodes.append(node)
    return True
