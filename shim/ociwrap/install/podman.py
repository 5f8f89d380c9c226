"""podman's containers.conf, or by default a drop-in beside it."""

from pathlib import Path

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.install.changes import Changes, backup_of, read_text
from ociwrap.install.program import is_ociwrap
from ociwrap.install.toml_config import Edits, edited, is_same, parse, table_at, value_at

DEFAULT_CONFIG = Path("/etc/containers/containers.conf.d/50-ociwrap.conf")
_RUNTIMES, _DEFAULT = ("engine", "runtimes"), ("engine", "runtime")


def _own_handlers(table: Json) -> dict[str, str]:
    listed = table_at(table, _RUNTIMES).items()
    return {name: paths[0] for name, paths in listed if paths and is_ociwrap(paths[0])}


class Config:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.texts = {path: read_text(path)}
        self.table = parse(self.texts[self.path], path)
        self.default_handler = str(table_at(self.table, ("engine",)).get("runtime", ""))

    @property
    def own_handlers(self) -> dict[str, str]:
        return _own_handlers(self.table)

    def install(self, name: str, program: Path, as_default: bool, changes: Changes) -> None:
        is_taken = name in table_at(self.table, _RUNTIMES) and name not in self.own_handlers
        if is_taken or name in ("runc", "crun"):
            raise Failure(f"the runtime {name} is not ociwrap; choose another --handler")
        edits: Edits = {_DEFAULT: name} if as_default else {}
        edits[(*_RUNTIMES, name)] = [str(program)]
        changes.edit(self.path, edited(self.texts[self.path], self.path, edits))

    def uninstall(self, name: str | None, changes: Changes) -> None:
        names = [own for own in self.own_handlers if name in (None, own)]
        if not names:
            return
        saved = read_text(backup_of(self.path))
        edits: Edits = {(*_RUNTIMES, own): None for own in names}
        if value_at(self.table, _DEFAULT) in names:
            original = parse(saved, backup_of(self.path))
            earlier = value_at(original, _DEFAULT)
            # podman knows runtimes that this file does not list, so only ociwrap's count as gone.
            gone = _own_handlers(original).keys() - table_at(self.table, _RUNTIMES).keys()
            edits[_DEFAULT] = None if earlier in (*names, *gone) else earlier
        text = edited(self.texts[self.path], self.path, edits)
        is_restored = saved is not None and is_same(saved, text, self.path)
        changes.write(self.path, saved if is_restored else text if text.strip() else None)
        if is_restored or not text.strip():
            changes.write(backup_of(self.path), None)
