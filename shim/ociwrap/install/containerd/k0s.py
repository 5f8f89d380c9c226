"""k0s, which writes containerd's config from the files in containerd.d, unless told not to."""

from pathlib import Path

from ociwrap.install.changes import read_text
from ociwrap.install.containerd.files import OLD_SECTION, Files, drop_in
from ociwrap.install.containerd.plain import Plain, Route
from ociwrap.install.daemons import Daemon, restart_command
from ociwrap.install.own_files import STEM, DropIn

_CONFIG = Path("/etc/k0s/containerd.toml")
_PROGRAM = Path("/var/lib/k0s/bin/containerd")
_MERGED = "containerd-cri.toml"  # before 1.36, k0s merges the drop-ins into this file itself
_BEFORE_UPGRADING = (
    "before that upgrade, take any agent off this node and run 'ociwrap uninstall containerd', "
    "and install again after it"
)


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
        return [*super().own_places(files), drop_in(self.sources[0].parent, files)]

    def route(self, files: Files, name: str) -> Route:
        if not _is_managed(self.config):
            return super().route(files, name)
        merged = [file for file in files.texts if file.name == _MERGED]
        own = drop_in(self.sources[0].parent, files)
        if own.keys != OLD_SECTION:
            return Route([own], merged)
        # No file suits both: k0s 1.35 merges a drop-in only if it has this table, and 1.36
        # checks before it starts that none has.
        cause = f"k0s 1.36 and later do not start with {own.path} as this k0s needs it"
        return Route([own], merged, upgrade_step=f"{cause}; {_BEFORE_UPGRADING}")
