"""Applies the edits of CDI devices. A file is the operator's, so no gate judges what it adds."""

from __future__ import annotations

from ociwrap.base.errors import summarise
from ociwrap.base.lean import STANDARD_PATH, clean_path
from ociwrap.base.units import leading_version
from ociwrap.decision.exposure import exposed_by
from ociwrap.decision.granting import grant_node
from ociwrap.host.cdi_registry import CdiFile, Unresolvable, cdi_registry
from ociwrap.linux.devices import Devices
from ociwrap.oci import access
from ociwrap.oci.access import assign, ensure, items, lookup, set_variable
from ociwrap.steps.defaults.process import add_gids

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    from ociwrap.decision.case import Case
    from ociwrap.oci.cdi_types import CdiDeviceNode, CdiEdits, CdiMount
    from ociwrap.oci.types import DeviceNode, Hook, HookStage, Mount

    _Kind = Literal["env", "deviceNodes", "netDevices", "mounts", "hooks", "additionalGids"]

_KINDS: list[_Kind] = ["env", "deviceNodes", "netDevices", "mounts", "hooks", "additionalGids"]
# The first Linux that can map each filesystem's ids, by mount_setattr(2). On any other, runc fails.
_MAPS_IDS_SINCE = {
    "ext4": [5, 12], "xfs": [5, 12], "vfat": [5, 12], "btrfs": [5, 15], "f2fs": [5, 18],
    "erofs": [5, 19], "squashfs": [6, 2], "tmpfs": [6, 3],
}  # fmt: skip


class _Stale(Exception):
    """The file describes a host that this one no longer is."""


class CdiEditor:
    """Gives one request's devices. A subclass may know more about its own vendor's files."""

    def __init__(self, case: Case) -> None:
        self.case = case
        # If the engine has applied the device already, its hooks must not run twice.
        self._earlier_hooks = access.deep_copy(case.spec.get("hooks") or {})

    def apply_devices(self, names: list[str], path: str) -> None:
        """Apply the edits of these qualified names. `path` is where the spec asks for them."""
        case, registry = self.case, cdi_registry(self.case.host, self.case.settings)
        try:
            devices = [registry.resolve(name) for name in names]
        except Unresolvable as error:
            case.refuse(error.rule_id, path, str(error))
            return
        for kind in dict.fromkeys(name.partition("=")[0] for name in names):
            for file in registry.of_kind(kind):
                if file.fault:
                    case.warn("cdi.bad-file", path, f"skipped {file.path}: {file.fault}")

        # In request order, with each file's own edits once, just before its first device's.
        groups: dict[tuple[CdiFile, str], CdiEdits] = {}
        for file, index in devices:
            groups[file, "containerEdits"] = file.document.get("containerEdits", {})
            device = file.document["devices"][index]
            groups[file, f"devices[{index}].containerEdits"] = device["containerEdits"]
        before = access.deep_copy(case.spec)
        for kind in _KINDS:
            for (file, place), edits in groups.items():
                for index in range(len(edits.get(kind, ()))):
                    try:
                        self._apply(edits, kind, index, file)
                    except _Stale as cause:
                        remedy = f"the file is stale: {self.stale_advice(file)}"
                        message = f"{file.path}: {place}.{kind}[{index}]: {cause}; {remedy}"
                        case.refuse("cdi.stale", path, message)
        for edits in groups.values():
            if rdt := edits.get("intelRdt"):  # the one edit that is no list, so the last wins
                assign(case.spec, "linux.intelRdt", rdt)
        if case.spec != before:
            files = ", ".join(dict.fromkeys(file.path for file, _ in devices))
            case.edit("cdi.device", path, f"added {summarise(names, 8)} from {files}")

    def stale_advice(self, file: CdiFile) -> str:
        return "generate it again"

    def live_device(self, file: CdiFile, path: str) -> Devices | None:
        """Ask the vendor's driver for a device node's numbers, which beat those on the host."""
        return None

    def _apply(self, edits: CdiEdits, kind: _Kind, index: int, file: CdiFile) -> None:
        spec, carried = self.case.spec, self.case.plan.carried
        if kind == "env":
            name, _, value = edits[kind][index].partition("=")
            access.set_variable(spec, name, value)
            carried.setdefault("env", {})[name] = value
        elif kind == "deviceNodes":
            self._add_node(edits[kind][index], file)
        elif kind == "netDevices":
            entry = edits[kind][index]
            interfaces = ensure(spec, "linux.netDevices", {})
            interfaces[entry["hostInterfaceName"]] = {"name": entry["name"]}
        elif kind == "mounts":
            self._add_mount(edits[kind][index])
        elif kind == "hooks":
            given = edits[kind][index]
            hook: Any = {key: value for key, value in given.items() if key != "hookName"}
            self.add_hook(given["hookName"], hook)
        elif gid := edits[kind][index]:  # a gid of 0 is skipped
            carried.setdefault("gids", []).append(gid)
            if gid not in items(spec, "process.user.additionalGids"):
                ensure(spec, "process.user.additionalGids", []).append(gid)

    def _add_node(self, entry: CdiDeviceNode, file: CdiFile) -> None:
        path, host_path = clean_path(entry["path"]), entry.get("hostPath") or entry["path"]
        spec, user = self.case.spec, lookup(self.case.spec, "process.user") or {}
        fields: DeviceNode = {}
        for owner in ("uid", "gid"):
            if user.get(owner):
                fields[owner] = user[owner]
        if status := self.case.host.stat(host_path):
            fields["fileMode"] = status.st_mode & 0o777
        for key in ("fileMode", "uid", "gid"):
            if key in entry:
                fields[key] = entry[key]
        is_fifo = status and status.st_mode >> 12 == 1
        if entry.get("type") == "p" or (is_fifo and not entry.get("type")):
            nodes = [n for n in items(spec, "linux.devices") if clean_path(n["path"]) != path]
            assign(spec, "linux.devices", [*nodes, {"path": path, "type": "p", **fields}])
            return
        live = self.live_device(file, path)
        device = self._numbers(entry, host_path, live or self.case.host.device(host_path))
        letters = entry.get("permissions") or "rwm"
        granted = device.with_access("" if letters == "none" else letters)
        grant_node(self.case, granted, path, host_path, fields)

    @staticmethod
    def _numbers(entry: CdiDeviceNode, host_path: str, actual: Devices | None) -> Devices:
        kind = "c" if entry.get("type") == "u" else entry.get("type")
        if actual:
            numbers = (entry["major"], entry.get("minor", 0)) if entry.get("major") else None
            stated = Devices(kind or actual.kind, *(numbers or (actual.major, actual.minor)))
            if stated.numbers != actual.numbers:
                raise _Stale(f"says {stated.numbers}, but {host_path} is {actual.numbers}")
            return actual
        if not (kind and entry.get("major")):
            raise _Stale(f"{host_path} is no device of this host")
        return Devices(kind, entry["major"], entry.get("minor", 0))

    def _add_mount(self, entry: CdiMount) -> None:
        mount: Mount = {"destination": clean_path(entry["containerPath"])}
        mount["source"] = entry["hostPath"]
        if entry.get("type"):
            mount["type"] = entry["type"]
        if entry.get("options"):
            mount["options"] = entry["options"]
        if not mount.get("type") and not access.is_bind(mount):  # runc would not know what to do
            mount["options"] = [*entry.get("options", ()), "rbind"]
        if access.is_bind(mount):
            if not self.case.host.stat(entry["hostPath"]):
                raise _Stale(f"{entry['hostPath']} is missing")
            options = mount.get("options", [])
            if not {"idmap", "ridmap"} & set(options) and self._can_map_ids(mount):
                mount["options"] = [*options, "ridmap" if "rbind" in options else "idmap"]
        if access.mounts_at(self.case.spec, mount["destination"]) != [mount]:
            access.replace_mounts(self.case.spec, mount)

    def _can_map_ids(self, mount: Mount) -> bool:
        """Whether a bind's files can keep their owners in the container's user namespace."""
        case = self.case
        if not access.namespace(case.spec, "user") or case.is_rootless():
            return False
        kernel = leading_version(case.host.uname().release)
        kinds = (place.host_mount and place.host_mount.type for place in exposed_by(case, mount))
        return all(kind in _MAPS_IDS_SINCE and kernel >= _MAPS_IDS_SINCE[kind] for kind in kinds)

    def add_hook(self, stage: HookStage, hook: Hook) -> None:
        if stage != "startContainer" and not self.case.host.stat(hook["path"]):
            raise _Stale(f"{hook['path']} is missing")
        if not any(
            (other.get("path"), other.get("args")) == (hook["path"], hook.get("args"))
            for other in self._earlier_hooks.get(stage) or ()
        ):
            # With no environment of its own, a hook may inherit the image's.
            hook["env"] = hook.get("env") or [f"PATH={STANDARD_PATH}"]
            access.hooks_at(self.case.spec, stage).append(hook)


def carry_device_edits(case: Case) -> None:
    """At `exec`, add what CDI files added to the container's own process."""
    carried = case.asked.outline["carried"]
    for name, value in carried.get("env", {}).items():
        if set_variable(case.spec, name, value):
            case.edit("cdi.device", "process", f"set {name}")
    add_gids(case, "cdi.device", list(dict.fromkeys(carried.get("gids", ()))))
