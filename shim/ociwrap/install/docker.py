"""Docker's daemon.json."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from ociwrap.base.errors import Failure
from ociwrap.base.flags import go_flags
from ociwrap.base.lean import STANDARD_PATH
from ociwrap.base.types import Json
from ociwrap.install.changes import Changes, backup_of, read_text
from ociwrap.install.daemons import Daemon, restart_command, running, search_path
from ociwrap.install.gpus import has_nvidia_gpu
from ociwrap.install.handlers import Wanted, change_of_runtime, not_ours
from ociwrap.install.program import is_ociwrap, stable_program
from ociwrap.live import systemd

USUAL_CONFIG = Path("/etc/docker/daemon.json")
_USUAL_BIN = Path("/usr/local/bin")
HOOK = "nvidia-container-runtime-hook"
_DEFAULT = "default-runtime"


def config_of(daemon: Daemon) -> Path:
    return daemon.path("config-file") or USUAL_CONFIG


class Config:
    def __init__(self, path: Path | None = None) -> None:
        daemons = {config_of(daemon): daemon for daemon in running("dockerd")}
        self.path = path = path or next(iter(daemons), USUAL_CONFIG)
        self.daemon = daemons.get(path)
        self.restart = restart_command(self.daemon, "docker")
        self.texts = {path: read_text(path)}
        self.table = _parse(self.texts[path], path)
        self.runtimes: Json = self.table.get("runtimes", {})
        programs = {name: entry.get("path") for name, entry in self.runtimes.items()}
        self.own_handlers = {name: path for name, path in programs.items() if is_ociwrap(path)}
        flag = self.daemon and self.daemon.flag(_DEFAULT)
        self.default_handler = flag or str(self.table.get(_DEFAULT, "runc"))

    def install(self, wanted: Wanted, changes: Changes) -> None:
        name = wanted.name
        if name == "runc" or (name in self.runtimes and name not in self.own_handlers):
            raise not_ours(name)
        self._refuse_beside_flag("add-runtime", "runtimes")
        if wanted.as_default:
            self._refuse_beside_flag(_DEFAULT, _DEFAULT)
        entry = self.runtimes.get(name, {}) | {"path": str(wanted.program)}
        table = self.table | {"runtimes": self.runtimes | {name: entry}}
        table |= {_DEFAULT: name} if wanted.as_default else {}
        if table != self.table:
            self._write_with_backup(table, changes)
        model = self.default_handler
        program = self.runtimes.get(model, {}).get("path") or model
        path = search_path(self.daemon)
        changes.note(change_of_runtime(wanted, f"Docker's default, {model},", program, path))

    def _write_with_backup(self, table: Json, changes: Changes) -> None:
        if not self.own_handlers:
            changes.edit(self.path, _dump(table))
            return
        # An earlier install had no file to save. Only what others have added since is from before.
        theirs = self._without([*self.own_handlers], {})
        if theirs and not backup_of(self.path).exists():
            changes.write(backup_of(self.path), _dump(theirs))
        changes.write(self.path, _dump(table))

    def _refuse_beside_flag(self, flag: str, key: str) -> None:
        """dockerd does not start if a setting is both a flag and in its file."""
        arguments = self.daemon.arguments if self.daemon else []
        if not self.daemon and self.path == USUAL_CONFIG:
            with suppress(Failure):
                arguments = " ".join(systemd.properties("docker", "ExecStart")["ExecStart"]).split()
        if flag in go_flags(arguments):
            raise Failure(
                f'dockerd is started with --{flag}, and would not start with "{key}" in '
                f"{self.path} too; move the flag into that file, restart Docker, and run this again"
            )

    def uninstall(self, name: str | None, changes: Changes) -> None:
        names = [own for own in self.own_handlers if name in (None, own)]
        if not names:
            return
        saved = read_text(backup_of(self.path))
        original = _parse(saved, backup_of(self.path))
        table = self._without(names, original)
        is_restored = saved is not None and table == original
        changes.write(self.path, saved if is_restored else _dump(table))
        if is_restored:
            changes.write(backup_of(self.path), None)
        if len(names) == len(self.own_handlers):
            self._unlink_gpu_hook(changes)

    def _without(self, names: list[str], original: Json) -> Json:
        """Take handlers out of the config. If one is the default, the original's comes back."""
        table = dict(self.table)
        table["runtimes"] = {key: entry for key, entry in self.runtimes.items() if key not in names}
        if table.get(_DEFAULT) in names:
            earlier = original.get(_DEFAULT)
            if _is_known(earlier, table["runtimes"]):
                table[_DEFAULT] = earlier
            else:
                del table[_DEFAULT]
        if not table["runtimes"] and "runtimes" not in original:
            del table["runtimes"]
        return table

    def link_gpu_hook(self, wanted: Wanted, directory: Path | None, changes: Changes) -> None:
        """Link the hook program without which Docker refuses --gpus, where it is needed.

        dockerd takes that name on its PATH to mean that --gpus is NVIDIA's, under every runtime.
        """
        if not directory and not has_nvidia_gpu(wanted.policy):
            changes.note(
                "no NVIDIA GPU is here, so --gpus is left alone; to set it up, name a --bin-dir"
            )
        elif not shutil.which(HOOK, path=STANDARD_PATH):
            changes.link((directory or _USUAL_BIN) / HOOK, wanted.program.with_name(HOOK))

    def _unlink_gpu_hook(self, changes: Changes) -> None:
        """Remove the link that `install` made. NVIDIA's own program stays."""
        names = f"{search_path()}:{search_path(self.daemon)}".split(":")
        for directory in {Path(name).resolve() for name in names}:
            link = directory / HOOK
            if link.is_symlink() and link.readlink() == stable_program().with_name(HOOK):
                changes.links[link] = None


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
