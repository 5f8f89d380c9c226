"""podman's containers.conf, or by default a drop-in beside it."""

import json
import os
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ociwrap.base.call import variable
from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.install.changes import Changes, backup_of, read_text
from ociwrap.install.daemons import Daemon, Rejection, ask, find_program, search_path, version_of
from ociwrap.install.handlers import Wanted, change_of_runtime, not_ours
from ociwrap.install.program import is_ociwrap
from ociwrap.install.toml_config import Edits, edited, is_same, parse, table_at, value_at
from ociwrap.policy.runtime import locate_runtime

_DROP_IN = "containers/containers.conf.d/50-ociwrap.conf"
_RUNTIMES, _DEFAULT = ("engine", "runtimes"), ("engine", "runtime")
# podman goes by a runtime's name in these lists. Here is what they hold when no file sets them.
_JSON_ERRORS, _NO_CGROUPS = "runtime_supports_json", "runtime_supports_nocgroup"
# As podman's manual spells it, and releases up to 0.4 wrote it. podman does not read it.
_MISSPELT = "runtime_supports_nocgroups"
_STOCK = {
    _JSON_ERRORS: ["crun", "runc", "kata", "runsc", "youki", "krun", "ocijail"],
    _NO_CGROUPS: ["crun", "krun"],
    _MISSPELT: ["crun", "krun"],
}
_APPEND = {"append": True}  # as a list's last member. Before 4.8 it makes podman reject the file


def usual_config() -> Path:
    if os.geteuid() == 0:
        return Path("/etc", _DROP_IN)
    return Path(variable("XDG_CONFIG_HOME") or Path.home() / ".config", _DROP_IN)


def _own_handlers(table: Json) -> dict[str, str]:
    listed = table_at(table, _RUNTIMES).items()
    return {name: paths[0] for name, paths in listed if paths and is_ociwrap(paths[0])}


class Config:
    daemon: Daemon | None = None
    restart = None

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or usual_config()
        self.texts = {self.path: read_text(self.path)}
        self.table = parse(self.texts[self.path], self.path)
        self.default_handler = str(value_at(self.table, _DEFAULT) or "")
        self._program = find_program("podman")

    @property
    def own_handlers(self) -> dict[str, str]:
        return _own_handlers(self.table)

    def install(self, wanted: Wanted, changes: Changes) -> None:
        name = wanted.name
        is_taken = name in table_at(self.table, _RUNTIMES) and name not in self.own_handlers
        if is_taken or name in ("runc", "crun"):
            raise not_ours(name)
        edits: Edits = {_DEFAULT: name} if wanted.as_default else {}
        runtime = locate_runtime(wanted.policy["settings"]["runtime"]) or ""
        edits |= self._listing(_JSON_ERRORS, [name], [])
        if "crun" in Path(runtime).name:
            edits |= self._listing(_NO_CGROUPS, [name], [])
        else:
            edits |= self._listing(_NO_CGROUPS, [], [name])
        edits |= self._listing(_MISSPELT, [], [name])
        edits[(*_RUNTIMES, name)] = [str(wanted.program)]
        self._write_with_backup(edited(self.texts[self.path], self.path, edits), changes)
        if not self._program:
            changes.note("podman is not on PATH, so it has not been asked about this")
        elif changes.texts:
            self._ask_about(wanted, changes)

    def _write_with_backup(self, text: str, changes: Changes) -> None:
        if not self.own_handlers:
            changes.edit(self.path, text)
            return
        # An earlier install had no file to save. Only what others have added since is from before.
        is_changed = text != self.texts[self.path]
        if is_changed and self.path != usual_config() and not backup_of(self.path).exists():
            theirs = self._without([*self.own_handlers], None)
            if theirs.strip():
                changes.write(backup_of(self.path), theirs)
        changes.write(self.path, text)

    def _listing(self, key: str, added: list[str], removed: list[str]) -> Edits:
        """Change one of podman's lists of names, and keep the names that other files put there."""
        stated = value_at(self.table, ("engine", key))
        if not isinstance(stated, list):
            if not added:
                return {}
            stated = [_APPEND] if self._can_append else _STOCK[key]
        names = [one for one in stated if isinstance(one, str) and one not in removed]
        members = [*names, *(one for one in added if one not in names)]
        members += [one for one in stated if not isinstance(one, str)]
        original = parse(read_text(backup_of(self.path)), self.path)
        is_idle = members in ([_APPEND], _STOCK[key]) and members != value_at(
            original, ("engine", key)
        )
        return {("engine", key): None if is_idle and members != stated else members}

    @cached_property
    def _can_append(self) -> bool:
        with suppress(Rejection):  # then `podman info` fails too, which is told
            return bool(self._program and version_of(self._program) >= (4, 8))
        return False

    def _ask_about(self, wanted: Wanted, changes: Changes) -> None:
        """Compare the runtime with podman's own, and have podman confirm the change."""
        try:
            earlier = self._runtime()
        except Rejection as said:
            changes.note(f"'podman info' fails here, so podman has not been asked: {said}")
            return
        changes.note(change_of_runtime(wanted, "podman", earlier, search_path()))

        def verify() -> None:
            found = self._runtime(*([] if wanted.as_default else ["--runtime", wanted.name]))
            if found != str(wanted.program):
                cause = f"podman would use {found}, and not {wanted.program}"
                raise Failure(f"{cause}; look for that in a file which it reads after {self.path}")

        changes.engine = "podman"
        changes.verify = verify

    def command_in(self, store: str) -> list[str]:
        """Begin a podman command that leaves the real store alone. It insists on having one."""
        if not self._program:
            raise Failure("podman is not on PATH")
        places = (f"--{name}={store}/{name}" for name in ("root", "runroot", "tmpdir"))
        return [self._program, *places, "--storage-driver=vfs"]

    def _runtime(self, *flags: str) -> str:
        """Ask podman for its runtime's path."""
        is_named = self.path != usual_config() and self.path.exists()
        environment = {"CONTAINERS_CONF": str(self.path)} if is_named else {}
        with tempfile.TemporaryDirectory(prefix="ociwrap-") as store:
            command = [*self.command_in(store), *flags]
            printed = ask([*command, "info", "--format=json"], Path("/"), environment)
        if not (path := value_at(json.loads(printed), ("host", "ociRuntime", "path"))):
            raise Rejection("its runtime does not run")
        return str(path)

    def uninstall(self, name: str | None, changes: Changes) -> None:
        names = [own for own in self.own_handlers if name in (None, own)]
        if not names:
            return
        cause = f"podman cannot stop or remove a container that was made with {' or '.join(names)}"
        changes.note(f"{cause}; if any is left, install again and remove it first")
        saved = read_text(backup_of(self.path))
        text = self._without(names, saved)
        is_restored = saved is not None and is_same(saved, text, self.path)
        changes.write(self.path, saved if is_restored else text if text.strip() else None)
        if is_restored or not text.strip():
            changes.write(backup_of(self.path), None)

    def _without(self, names: list[str], saved: str | None) -> str:
        """Take handlers out of the config. If one is the default, the saved one comes back."""
        edits: Edits = {(*_RUNTIMES, own): None for own in names}
        for key in _STOCK:
            edits |= self._listing(key, [], names)
        if value_at(self.table, _DEFAULT) in names:
            original = parse(saved, backup_of(self.path))
            earlier = value_at(original, _DEFAULT)
            # podman knows runtimes that this file does not list, so only ociwrap's count as gone.
            gone = _own_handlers(original).keys() - table_at(self.table, _RUNTIMES).keys()
            edits[_DEFAULT] = None if earlier in (*names, *gone) else earlier
        return edited(self.texts[self.path], self.path, edits)
