"""The places in an engine's config that hold only ociwrap's handlers, and so are written whole."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from ociwrap.base.types import Json
from ociwrap.install.changes import Changes
from ociwrap.install.toml_config import KeyPath, nested, parse, table_at

# Engines read a directory in order, and the last file wins. NVIDIA's is 99-nvidia.
STEM = "zz-ociwrap"
HEADER = (
    "# Written by 'ociwrap install', which keeps keys that you add to a handler, but no comments.\n"
)


@dataclass(frozen=True)
class DropIn:
    """A TOML file. Its section is the table at `keys`, which has `runtimes` and the default."""

    path: Path
    keys: KeyPath
    default_key: str

    def section(self, changes: Changes) -> Json:
        return self._section_of(parse(self._toml_in(changes.text_of(self.path) or ""), self.path))

    def add(self, name: str, handler: Json, as_default: bool, changes: Changes) -> None:
        section = self.section(changes)
        section["runtimes"] = section.get("runtimes", {}) | {name: handler}
        self._write(section | ({self.default_key: name} if as_default else {}), changes)

    def remove(self, names: Collection[str], changes: Changes) -> None:
        """Take handlers out, and the default with its handler. The file goes with the last."""
        section = self.section(changes)
        stored, default = section.get("runtimes", {}), section.get(self.default_key)
        kept = {name: handler for name, handler in stored.items() if name not in names}
        if kept != stored:
            kept_default = {self.default_key: default} if default in kept else {}
            self._write(kept_default | {"runtimes": kept}, changes)

    def _write(self, section: Json, changes: Changes) -> None:
        old = changes.text_of(self.path) or ""
        table = nested(self.keys, section) if section.get("runtimes") else {}
        if table != parse(self._toml_in(old), self.path):
            changes.write(self.path, self._text_with(tomlkit.dumps(table), old))

    def _section_of(self, table: Json) -> Json:
        return table_at(table, self.keys)

    def _toml_in(self, text: str) -> str:
        return text

    def _text_with(self, toml: str, old: str) -> str | None:
        return HEADER + toml if toml else None
