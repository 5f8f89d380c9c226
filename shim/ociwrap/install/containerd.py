"""containerd's config, versions 2 and 3, with its imports."""

import copy
import glob
import subprocess
import tempfile
from pathlib import Path

import tomlkit

from ociwrap.base import files
from ociwrap.base.errors import Failure, shorten
from ociwrap.base.types import Json
from ociwrap.install.changes import Changes, backup_of, read_text
from ociwrap.install.daemons import find_program
from ociwrap.install.program import is_ociwrap
from ociwrap.install.toml_config import Edits, KeyPath, edited, is_same, parse, table_at, value_at

DEFAULT_CONFIG = Path("/etc/containerd/config.toml")
_PLUGINS = {2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}
_SHIM = "io.containerd.runc.v2"
_DEFAULT = "default_runtime_name"


class Config:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.texts: dict[Path, str | None] = {}
        self.tables: dict[Path, Json] = {}
        self._load()
        main = self.tables[path]
        self.version = main.get("version", 2 if not main.get("plugins") else 1)
        if self.version < 2:
            raise Failure(f"{path} is of version 1; convert it with 'containerd config dump'")
        # In containerd 1 a later file replaces a plugin's whole section, so the last is edited.
        self.target = path
        for file, table in self.tables.items():
            if table_at(table, self._keys(file)[:2]):
                self.target = file

    def _load(self) -> None:
        pending = [self.path]
        while pending:
            file = pending.pop(0)
            if file in self.texts:
                continue
            self.texts[file] = read_text(file)
            self.tables[file] = parse(self.texts[file], file)
            _check_types(self.tables[file], file)
            for pattern in self.tables[file].get("imports", ()):
                pending += map(Path, sorted(glob.glob(str(file.parent / pattern))))

    def _keys(self, file: Path, *below: str) -> KeyPath:
        """Return the keys of the CRI plugin's `containerd` table in a file, then `below`."""
        version = self.tables[file].get("version", self.version)
        return "plugins", _PLUGINS[3 if version in range(3, 100) else 2], "containerd", *below

    def _runtimes(self, file: Path) -> Json:
        return table_at(self.tables[file], self._keys(file, "runtimes"))

    def _program(self, file: Path, name: str) -> object:
        return value_at(self._runtimes(file), (name, "options", "BinaryName"))

    def _files(self) -> list[Path]:
        """List the files whose handlers are in force, earliest first. containerd 2 merges all."""
        return list(self.tables) if self.version > 2 else [self.target]

    @property
    def handlers(self) -> dict[str, Json]:
        merged: dict[str, Json] = {}
        for file in self._files():
            for name, handler in self._runtimes(file).items():
                options = table_at(merged, (name, "options")) | table_at(handler, ("options",))
                merged[name] = merged.get(name, {}) | handler | {"options": options}
        return merged

    @property
    def default_handler(self) -> str:
        tables = [table_at(self.tables[file], self._keys(file)) for file in self._files()]
        return str(next((one[_DEFAULT] for one in reversed(tables) if one.get(_DEFAULT)), "runc"))

    @property
    def own_handlers(self) -> dict[str, str]:
        """Map the name of each handler that runs ociwrap to its program."""
        programs = {name: one["options"].get("BinaryName") for name, one in self.handlers.items()}
        return {name: program for name, program in programs.items() if is_ociwrap(program)}

    @property
    def is_cri_disabled(self) -> bool:
        lists = (table.get("disabled_plugins", ()) for table in self.tables.values())
        return any(name in ("cri", *_PLUGINS.values()) for names in lists for name in names)

    @property
    def bundles(self) -> list[Path]:
        """List the bundle directories of the pods' containers."""
        state = self.tables[self.path].get("state") or "/run/containerd"
        configs = Path(state).glob("io.containerd.runtime.v2.task/k8s.io/*/config.json")
        return sorted(path.parent for path in configs)

    def install(self, name: str, program: Path, as_default: bool, changes: Changes) -> None:
        if self.is_cri_disabled:
            raise Failure(f"{self.path} disables the CRI plugin; take it out of disabled_plugins")
        edits: dict[Path, Edits] = {file: {} for file in self.tables}
        if name in self.own_handlers:  # its other keys may be the operator's
            file = next(file for file in reversed(self._files()) if self._program(file, name))
            edits[file][self._keys(file, "runtimes", name, "options", "BinaryName")] = str(program)
        else:
            edits[self.target] = self._new_handler(name, program, changes)
        if as_default:
            edits[self.target][self._keys(self.target, _DEFAULT)] = name
        for file, wanted in edits.items():
            if wanted:
                changes.edit(file, edited(self.texts[file], file, wanted))

    def _new_handler(self, name: str, program: Path, changes: Changes) -> Edits:
        handlers = self.handlers
        model = handlers.get("runc") or handlers.get(self.default_handler) or {}
        if name in handlers:
            remedy = "remove it, or choose another --handler"
            raise Failure(f"the handler {name} is not ociwrap's; {remedy}")
        if (shim := model.get("runtime_type", _SHIM)) != _SHIM:
            raise Failure(f"the runc handler is of the type {shim}; it must be {_SHIM}")
        handler: Json = {"runtime_type": _SHIM, "options": {}} | copy.deepcopy(model)
        inherited = handler["options"].get("BinaryName")
        if inherited and not is_ociwrap(inherited):
            remedy = "to keep it, name it as runtime in the policy"
            changes.notes.append(f"the runc handler uses {inherited}; {remedy}")
        handler["options"]["BinaryName"] = str(program)

        edits: Edits = {}
        if "version" not in self.tables[self.path] and self.target == self.path:
            edits["version",] = self.version
        if not handlers:  # naming any handler makes containerd 1 forget its built-in one
            edits[self._keys(self.target, "runtimes", "runc")] = {"runtime_type": _SHIM}
        return edits | {self._keys(self.target, "runtimes", name): handler}

    def _own_in(self, file: Path, only: str | None) -> set[str]:
        """Name ociwrap's handlers in a file, even those that another file hides or completes."""
        merged = self.own_handlers if file in self._files() else {}
        names = [name for name in self._runtimes(file) if only in (None, name)]
        return {name for name in names if is_ociwrap(self._program(file, name) or merged.get(name))}

    def uninstall(self, name: str | None, changes: Changes) -> None:
        removed = {file: self._own_in(file, name) for file in self.tables}
        for file, table in self.tables.items():
            keys, saved = self._keys(file), read_text(backup_of(file))
            seen = self.tables if self.version > 2 else [file]
            remaining = {"runc"}.union(*(self._runtimes(one).keys() - removed[one] for one in seen))
            edits: Edits = {(*keys, "runtimes", own): None for own in sorted(removed[file])}
            if table_at(table, keys).get(_DEFAULT) in set().union(*removed.values()) - remaining:
                earlier = table_at(parse(saved, backup_of(file)), keys).get(_DEFAULT)
                edits[(*keys, _DEFAULT)] = earlier if str(earlier) in remaining else None
            text = edited(self.texts[file], file, edits)
            if text == (self.texts[file] or ""):
                continue
            if saved is not None and self._matches_backup(saved, text, file):
                changes.write(file, saved)
                changes.write(backup_of(file), None)
            else:
                changes.write(file, text)

    def _matches_backup(self, saved: str, text: str, file: Path) -> bool:
        """Say whether the text equals the backup, comments too, but for what `install` adds."""
        runc = self._keys(file, "runtimes", "runc")
        defaults = {("version",): self.version, runc: {"runtime_type": _SHIM}}
        original = parse(saved, file)
        added = {keys: defaults[keys] for keys in defaults if value_at(original, keys) is None}
        candidates = [{}, *({keys: value} for keys, value in added.items()), added]
        return any(is_same(edited(saved, file, edits), text, file) for edits in candidates)

    def validate(self, changes: Changes, expected: dict[str, str]) -> None:
        """Have containerd read a changed copy, and check that it sees the expected programs."""
        if not changes.texts:
            return
        if not (containerd := find_program("containerd")):
            cause = "containerd is needed to validate its config, and was not found"
            raise Failure(f"{cause}; put it on PATH")
        with tempfile.TemporaryDirectory() as directory:
            copies = [f"{directory}/{index}.toml" for index in range(len(self.texts))]
            for file, path in zip(self.texts, copies, strict=True):
                table = parse(changes.texts.get(file, self.texts[file]), file)
                table["imports"] = copies[1:] if file == self.path else []
                files.write_atomically(path, tomlkit.dumps(table).encode())
            command = containerd, "--config", copies[0], "config", "dump"
            result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        if result.returncode:
            said = shorten(result.stderr.strip().rpartition("\n")[2], 500)
            raise Failure(f"containerd rejects the new config, so nothing was changed: {said}")
        dumped = parse(result.stdout, Path(containerd))
        plugins = [table_at(dumped, ("plugins", plugin)) for plugin in _PLUGINS.values()]
        for name, program in expected.items():
            keys = "containerd", "runtimes", name, "options", "BinaryName"
            if all(value_at(plugin, keys) != program for plugin in plugins):
                cause = f"containerd would not see the handler {name}, so nothing was changed"
                raise Failure(f"{cause}; check its imports")


def _check_types(table: Json, file: Path) -> None:
    """Check the type of each key that this module reads. containerd checks the rest."""

    def expect(keys: KeyPath, kind: type, what: str) -> None:
        value = table_at(table, keys[:-1]).get(keys[-1], kind())
        members = value if isinstance(value, list) else []
        if type(value) is not kind or not all(isinstance(member, str) for member in members):
            name = tomlkit.key(keys).as_string()
            raise Failure(f"{file}: {name} must be {what}; repair it first")

    expect(("version",), int, "a number without quotes, such as 2")
    expect(("state",), str, "a string")
    for key in ("imports", "disabled_plugins"):
        expect((key,), list, "an array of strings")
    for plugin in _PLUGINS.values():
        runtimes = "plugins", plugin, "containerd", "runtimes"
        for length in range(len(runtimes)):
            expect(runtimes[: length + 1], dict, "a table")
        expect((*runtimes[:-1], _DEFAULT), str, "a string")
        for name in table_at(table, runtimes):
            expect((*runtimes, name), dict, "a table")
            expect((*runtimes, name, "options"), dict, "a table")
