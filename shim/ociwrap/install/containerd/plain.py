"""containerd with a config of the operator's own, as with kubeadm. The others differ from this."""

from dataclasses import dataclass, field
from pathlib import Path

from ociwrap.base.types import Json
from ociwrap.install.changes import is_read_only
from ociwrap.install.containerd.files import Files, drop_in
from ociwrap.install.daemons import Daemon, find_program, restart_command
from ociwrap.install.own_files import STEM, DropIn

USUAL_CONFIG = Path("/etc/containerd/config.toml")
# Where the directory has files that were not imported. Unlike a name, a glob may match nothing.
OWN_IMPORT = f"conf.d/{STEM}*.toml"
USE_THE_AGENT = "the agent of the Helm chart installs again whenever it has to"


def usual_import(main: Path) -> str:
    return str(main.parent / "conf.d/*.toml")


@dataclass
class Route:
    """Where a handler is written."""

    own: list[DropIn] = field(default_factory=list)
    shared: list[Path] = field(default_factory=list)  # these are edited key by key
    last_import: str | None = None  # to add to the main config
    by_hand: Path | None = None  # the operator wrote it there, in a file that cannot be edited
    lapse: str | None = None  # why it will not last even so, and the remedy
    upgrade_step: str | None = None  # why a later version would not start, and what to do first

    @property
    def is_read_only(self) -> bool:
        paths = *(place.path for place in self.own), *self.shared
        return any(is_read_only(path) for path in paths)


class Plain:
    name = "containerd"
    service = "containerd"
    usual_configs: tuple[Path, ...] = (USUAL_CONFIG,)
    state: Path | None = None  # where it is not in the config
    has_built_in_kubelet = False
    generates_config = False

    def __init__(self, config: Path) -> None:
        self.config = config

    @classmethod
    def owns(cls, config: Path) -> bool:
        return True

    @property
    def is_bundled(self) -> bool:
        """Whether it brings a containerd of its own, which then has its own state directory."""
        return self.state is not None

    @property
    def sources(self) -> list[Path]:
        """List the files that may hold a handler, whether containerd reads them or not."""
        return [self.config.parent / "conf.d" / f"{STEM}.toml"]

    def program(self) -> str | None:
        return find_program("containerd")

    def restart(self, daemon: Daemon | None) -> str:
        return restart_command(daemon, self.service, "containerd", "docker")

    def rewrites(self, file: Path) -> bool:
        """Say whether the distribution writes this file anew."""
        return self.generates_config and file == self.config

    def own_places(self, files: Files) -> list[DropIn]:
        """List every place of ours that may hold a handler."""
        read = (file.parent for file in files.texts if file.name == f"{STEM}.toml")
        directories = dict.fromkeys((*read, self.config.parent / "conf.d"))
        return [drop_in(directory, files) for directory in directories]

    def templates(self) -> list[Path]:
        """List the sources that are edited as a config is."""
        return []

    def with_placeholders(self, file: Path, model: str, handler: Json) -> Json:
        """Return the copy of a handler as it goes into a file, which may be one of `templates`."""
        return handler

    def route(self, files: Files, name: str) -> Route:
        main, directory = files.main, files.drop_in_directory
        lapse = None
        if files.is_generated(main):
            lapse = f"{main} says that a program writes it; {USE_THE_AGENT}"
        if not files.are_merged:
            # nvidia-ctk copies the section in force into its file, and the GPU Operator deletes it.
            return Route(shared=[*dict.fromkeys((main, files.last_with_cri))], lapse=lapse)
        is_at_home = name in files.handlers_of(main) and not lapse
        if is_at_home and files.declared_handlers.count(name) == 1 and not files.sets_default_later:
            return Route(shared=[main])
        if directory and OWN_IMPORT not in files.tables[main].get("imports", ())[:-1]:
            return Route([drop_in(directory, files)])
        own = drop_in((main.parent / OWN_IMPORT).parent, files)
        # nvidia-ctk would add the usual import after a narrower one, and its default would win.
        has_others = any(file != own.path for file in own.path.parent.glob("*.toml"))
        return Route(
            [own], last_import=OWN_IMPORT if has_others else usual_import(main), lapse=lapse
        )
