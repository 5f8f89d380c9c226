"""Docker's daemon.json."""

import json
import shutil
from pathlib import Path

from ociwrap.base.errors import Failure
from ociwrap.base.lean import STANDARD_PATH
from ociwrap.base.types import Json
from ociwrap.install.changes import Changes, backup_of, read_text
from ociwrap.install.program import is_ociwrap

DEFAULT_CONFIG = Path("/etc/docker/daemon.json")
_HOOK = "nvidia-container-runtime-hook"
_DEFAULT = "default-runtime"


class Config:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.texts = {path: read_text(path)}
        self.table = _parse(self.texts[path], path)
        self.runtimes: Json = self.table.get("runtimes", {})
        programs = {name: entry.get("path") for name, entry in self.runtimes.items()}
        self.own_handlers = {name: path for name, path in programs.items() if is_ociwrap(path)}
        self.default_handler = str(self.table.get(_DEFAULT, "runc"))

    def install(self, name: str, program: Path, as_default: bool, changes: Changes) -> None:
        if name == "runc" or (name in self.runtimes and name not in self.own_handlers):
            remedy = "remove it, or choose another --handler"
            raise Failure(f"the runtime {name} is not ociwrap; {remedy}")
        entry = self.runtimes.get(name, {}) | {"path": str(program)}
        table = self.table | {"runtimes": self.runtimes | {name: entry}}
        table |= {_DEFAULT: name} if as_default else {}
        if table != self.table:
            changes.edit(self.path, _dump(table))

    def uninstall(self, name: str | None, changes: Changes) -> None:
        names = [own for own in self.own_handlers if name in (None, own)]
        if not names:
            return
        saved = read_text(backup_of(self.path))
        original, table = _parse(saved, backup_of(self.path)), dict(self.table)
        table["runtimes"] = {key: entry for key, entry in self.runtimes.items() if key not in names}
        if table.get(_DEFAULT) in names:
            earlier = original.get(_DEFAULT)
            if _is_known(earlier, table["runtimes"]):
                table[_DEFAULT] = earlier
            else:
                del table[_DEFAULT]
        if not table["runtimes"] and "runtimes" not in original:
            del table["runtimes"]
        is_restored = saved is not None and table == original
        changes.write(self.path, saved if is_restored else _dump(table))
        if is_restored:
            changes.write(backup_of(self.path), None)


def link_gpu_hook(program: Path, directory: Path, changes: Changes) -> None:
    """Link the hook program without which Docker refuses --gpus, unless there is one."""
    if not shutil.which(_HOOK, path=STANDARD_PATH):
        changes.link(directory / _HOOK, program.with_name(_HOOK))


def _is_known(name: object, runtimes: Json) -> bool:
    """Say whether Docker knows a runtime. It needs no entry for runc or a containerd shim."""
    if not isinstance(name, str):
        return False
    return name in ("", "runc", *runtimes) or name.startswith("io.containerd.")


def _parse(text: str | None, path: Path) -> Json:
    try:
        table = json.loads((text or "").removeprefix("\ufeff").strip() or "{}")
    except ValueError as error:
        raise Failure(f"{path}: not valid JSON: {error}; repair it first") from None
    runtimes = table.get("runtimes", {}) if isinstance(table, dict) else None
    entries = runtimes.values() if isinstance(runtimes, dict) else [runtimes]
    if not all(isinstance(entry, dict) for entry in entries):
        raise Failure(f"{path}: the file and its runtimes must be objects; repair it first")
    return dict(table)


def _dump(table: Json) -> str:
    return json.dumps(table, indent=2, ensure_ascii=False) + "\n"
