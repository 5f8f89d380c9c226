"""k0s, which writes containerd's config from the files in containerd.d, unless told not to."""

from pathlib import Path

from ociwrap.install.changes import read_text
from ociwrap.install.containerd.files import Files, drop_in
from ociwrap.install.containerd.plain import Plain, Route
from ociwrap.install.daemons import Daemon, restart_command
from ociwrap.install.own_files import STEM, DropIn

_CONFIG = Path("/etc/k0s/containerd.toml")
_PROGRAM = Path("/var/lib/k0s/bin/containerd")
_MERGED = "containerd-cri.toml"  # before 1.36, k0s merges the drop-ins into this file itself


def _is_managed(config: Path) -> bool:
    return (read_text(config) or "").startswith("# k0s_managed=true")


class K0s(Plain):
    name = "k0s"
    usual_configs = (_CONFIG,)
    state = Path("/run/k0s/containerd")

    @classmethod
    def owns(cls, config: Path) -> bool:
        return config == _CONFIG or _is_managed(config)

    @property
    def sources(self) -> list[Path]:
        return [self.config.parent / "containerd.d" / f"{STEM}.toml"]

    def program(self) -> str | None:
        return str(_PROGRAM) if _PROGRAM.exists() else None

    def restart(self, daemon: Daemon | None) -> str:
        is_controller = Path("/etc/systemd/system/k0scontroller.service").exists()
        return restart_command(daemon, "k0scontroller" if is_controller else "k0sworker", "k0s")

    def rewrites(self, file: Path) -> bool:
        return _is_managed(self.config) and (file == self.config or file.name == _MERGED)

    def own_places(self, files: Files) -> list[DropIn]:
        return [*super().own_places(files), drop_in(self.sources[0].parent, files.version)]

    def route(self, files: Files, name: str) -> Route:
        if not _is_managed(self.config):
            return super().route(files, name)
        merged = [file for file in files.texts if file.name == _MERGED]
        return Route([drop_in(self.sources[0].parent, files.version)], merged)
