"""Applies the edits of CDI devices. A file is the operator's, so no gate judges what it adds."""

from __future__ import annotations

from ociwrap.cdi.registry import CdiFile, Unresolvable
from ociwrap.devices import Devices
from ociwrap.errors import summarise
from ociwrap.lean import STANDARD_PATH, clean_path
from ociwrap.nvidia.hook_names import is_cdi_hook
from ociwrap.spec import access
from ociwrap.spec.access import assign, ensure, items, lookup
from ociwrap.steps.granting import grant_node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.spec.access import Json


_KINDS = ("env", "deviceNodes", "netDevices", "mounts", "hooks", "intelRdt", "additionalGids")


class _Stale(Exception):
    """The file describes a host that this one no longer is."""


def apply_devices(names: list[str], path: str, host: Host, decision: Decision) -> None:
    registry = host.cdi(decision.settings)
    try:
        devices = [registry.resolve(name) for name in names]
    except Unresolvable as error:
        decision.refuse(error.rule, path, str(error))
        return
    for kind in dict.fromkeys(name.partition("=")[0] for name in names):
        for file in registry.of_kind(kind):
            if file.fault:
                decision.warn("cdi.bad-file", path, f"skipped {file.path}: {file.fault}")

    # In request order, with each file's own edits once, just before its first device's.
    groups: dict[tuple[CdiFile, str], Json] = {}
    for file, index in devices:
        groups[file, "containerEdits"] = file.document.get("containerEdits", {})
        device = file.document["devices"][index]
        groups[file, f"devices[{index}].containerEdits"] = device["containerEdits"]
    before = access.deep_copy(decision.spec)
    editor = _Editor(host, decision)
    for kind in _KINDS:
        for (file, place), edits in groups.items():
            entries = edits.get(kind) or []
            for index, entry in enumerate([entries] if isinstance(entries, dict) else entries):
                try:
                    editor.apply(kind, entry, file)
                except _Stale as cause:
                    message = f"{file.path}: {place}.{kind}[{index}]: {cause}; {_remedy(file)}"
                    decision.refuse("cdi.stale", path, message)
    if decision.spec != before:
        files = ", ".join(dict.fromkeys(file.path for file, _ in devices))
        decision.edit("cdi.device", path, f"added {summarise(names, 8)} from {files}")


def _remedy(file: CdiFile) -> str:
    if file.document["kind"] == "nvidia.com/gpu":
        return "the file is stale: delete it, since ociwrap needs none, or generate it again"
    return "the file is stale: generate it again"


class _Editor:
    def __init__(self, host: Host, decision: Decision) -> None:
        self._host = host
        self._decision = decision
        self._spec = decision.spec
        self._in_user_namespace = access.namespace(self._spec, "user") is not None
        # If the engine has applied the device already, its hooks must not run twice.
        self._earlier_hooks = access.deep_copy(self._spec.get("hooks") or {})

    def apply(self, kind: str, entry: Any, file: CdiFile) -> None:
        spec, carried = self._spec, self._decision.carried_to_exec
        if kind == "env":
            name, _, value = entry.partition("=")
            access.set_variable(spec, name, value)
            carried.setdefault("env", {})[name] = value
        elif kind == "deviceNodes":
            self._add_node(entry, "nvidia.com/" in file.document["kind"])
        elif kind == "netDevices":
            ensure(spec, "linux.netDevices", {})[entry["hostInterfaceName"]] = {
                "name": entry["name"]
            }
        elif kind == "mounts":
            self._add_mount(entry)
        elif kind == "hooks":
            self._add_hook(entry)
        elif kind == "intelRdt":
            assign(spec, "linux.intelRdt", entry)
        elif entry:  # a gid of 0 is skipped
            carried.setdefault("gids", []).append(entry)
            if entry not in items(spec, "process.user.additionalGids"):
                ensure(spec, "process.user.additionalGids", []).append(entry)

    def _add_node(self, entry: Json, is_nvidias: bool) -> None:
        path, host_path = clean_path(entry["path"]), entry.get("hostPath") or entry["path"]
        user = lookup(self._spec, "process.user") or {}
        fields = {key: user[key] for key in ("uid", "gid") if user.get(key)}
        if status := self._host.stat(host_path):
            fields["fileMode"] = status.st_mode & 0o777
        fields |= {key: entry[key] for key in ("fileMode", "uid", "gid") if key in entry}
        is_fifo = status and status.st_mode >> 12 == 1
        if entry.get("type") == "p" or (is_fifo and not entry.get("type")):
            nodes = [n for n in items(self._spec, "linux.devices") if clean_path(n["path"]) != path]
            assign(self._spec, "linux.devices", [*nodes, {"path": path, "type": "p", **fields}])
            return
        live = self._live_nvidia_device(path) if is_nvidias else None
        device = self._numbers(entry, host_path, live or self._host.device(host_path))
        letters = entry.get("permissions") or "rwm"
        granted = device.with_access("" if letters == "none" else letters)
        grant_node(self._spec, self._decision, granted, path, host_path, fields)

    def _live_nvidia_device(self, path: str) -> Devices | None:
        """After a reboot a node may be missing, and the UVM major may have moved."""
        from ociwrap.nvidia.kernel import NoDriver
        from ociwrap.steps.driver_nodes import DriverNodes

        name = path.removeprefix("/dev/")
        try:
            driver = self._host.nvidia_driver(self._decision.settings)
            device = driver.device(name) if name.startswith("nvidia") else None
            if device:
                DriverNodes(driver, self._host, self._decision).ensure_on_host(name, device)
        except NoDriver:
            return None
        return device

    @staticmethod
    def _numbers(entry: Json, host_path: str, actual: Devices | None) -> Devices:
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

    def _add_mount(self, entry: Json) -> None:
        mount = {"destination": clean_path(entry["containerPath"]), "source": entry["hostPath"]}
        mount |= {key: entry[key] for key in ("type", "options") if entry.get(key)}
        if "type" not in mount and not access.is_bind(mount):
            mount["options"] = [
                *entry.get("options", ()),
                "rbind",
            ]  # runc would not know what to do
        if access.is_bind(mount):
            if not self._host.stat(entry["hostPath"]):
                raise _Stale(f"{entry['hostPath']} is missing")
            options = mount.get("options", [])
            if self._in_user_namespace and not {"idmap", "ridmap"} & set(options):
                mount["options"] = [*options, "ridmap" if "rbind" in options else "idmap"]
        existing = access.mounts_at(self._spec, mount["destination"])
        if existing != [mount]:
            for other in existing:
                access.remove_mount(self._spec, other)
            access.insert_mount(self._spec, mount)

    def _add_hook(self, entry: Json) -> None:
        stage, hook = entry["hookName"], {key: entry[key] for key in entry if key != "hookName"}
        if is_cdi_hook(hook):
            from ociwrap.steps.nvidia_hooks import take_over

            take_over(hook, "hooks", self._decision)
            return
        if stage != "startContainer" and not self._host.stat(hook["path"]):
            raise _Stale(f"{hook['path']} is missing")
        if not any(
            (other.get("path"), other.get("args")) == (hook["path"], hook.get("args"))
            for other in self._earlier_hooks.get(stage) or ()
        ):
            # With no environment of its own, a hook may inherit the image's.
            hook["env"] = hook.get("env") or [f"PATH={STANDARD_PATH}"]
            ensure(self._spec, f"hooks.{stage}", []).append(hook)
