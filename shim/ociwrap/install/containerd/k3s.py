"""k3s and RKE2, which write containerd's config from a template at each start."""

import re
import tomllib
from pathlib import Path

from ociwrap.base.errors import Failure
from ociwrap.install.changes import read_text
from ociwrap.install.containerd.files import DEFAULT, ContainerdDropIn, Files, drop_in
from ociwrap.install.containerd.plain import Plain, Route
from ociwrap.install.daemons import Daemon, restart_command
from ociwrap.install.own_files import DropIn

_CONFIG = "agent/etc/containerd/config.toml"  # below the data directory
_TEMPLATES = {3: "config-v3.toml.tmpl", 2: "config.toml.tmpl"}  # the first that exists is used
_BEGIN, _END = "# From here on, written by 'ociwrap install'.\n", "# The end of ociwrap's part.\n"
_PART = re.compile(rf"\n?{_BEGIN[:-1]}\r?\n(.*?){_END[:-1]}\r?\n?", re.DOTALL)
_NEW_TEMPLATE = "# Made by 'ociwrap install'.\n{{ template \"base\" . }}\n"


def config_beside(program: str) -> Path | None:
    """Find the config of a containerd in DATA/data/HASH/bin. k3s's erases its own arguments."""
    folders = Path(program).parents
    if len(folders) > 3 and folders[2].name == "data" and (folders[3] / _CONFIG).exists():
        return folders[3] / _CONFIG
    return None


class _TemplatePart(ContainerdDropIn):
    """Marked lines at the end of a template, which need not be TOML."""

    def _toml_in(self, text: str) -> str:
        found = _PART.search(text)
        return found[1] if found else ""

    def _text_with(self, toml: str, old: str) -> str | None:
        rest = _PART.sub("", old) or _NEW_TEMPLATE
        if toml:
            return f"{rest}\n{_BEGIN}{toml}{_END}"
        return None if rest == _NEW_TEMPLATE else rest


class _RenderedPart(_TemplatePart):
    """The same lines in the config, as the next start would write them."""

    def _text_with(self, toml: str, old: str) -> str | None:
        text = super()._text_with(toml, old)
        try:
            tomllib.loads(text or "")
        except tomllib.TOMLDecodeError as error:
            raise Failure(
                f"{self.path} already has a table that this needs ({error}), and a template can "
                "only add tables; upgrade to a release of March 2026 or later, which imports "
                "drop-ins, or leave out --default and --replace"
            ) from None
        return text


class K3s(Plain):
    usual_configs = tuple(Path("/var/lib/rancher", name, _CONFIG) for name in ("k3s", "rke2"))
    state = Path("/run/k3s/containerd")
    has_built_in_kubelet = True
    generates_config = True

    def __init__(self, config: Path) -> None:
        super().__init__(config)
        self._data = config.parents[3]
        self.name = "rke2" if "rke2" in f"{config}{(read_text(config) or '')[:80]}" else "k3s"

    @classmethod
    def owns(cls, config: Path) -> bool:
        return config.match(_CONFIG)

    @property
    def sources(self) -> list[Path]:
        return [self.config.with_name(name) for name in _TEMPLATES.values()]

    def program(self) -> str | None:
        paths = (self._data / folder / "containerd" for folder in ("data/current/bin", "bin"))
        return next((str(path) for path in paths if path.exists()), None)

    def restart(self, daemon: Daemon | None) -> str:
        is_server = (self._data / "server/tls").exists()
        server = "k3s" if self.name == "k3s" else "rke2-server"
        return restart_command(daemon, server if is_server else f"{self.name}-agent", self.name)

    def own_places(self, files: Files) -> list[DropIn]:
        keys = files.section_keys(files.main)
        parts = [_TemplatePart(path, keys, DEFAULT) for path in self.sources]
        return [*super().own_places(files), *parts, _RenderedPart(self.config, keys, DEFAULT)]

    def route(self, files: Files, name: str) -> Route:
        if files.are_merged and (directory := files.drop_in_directory):
            return Route([drop_in(directory, files)])
        # An import of our own would stop containerd once the base template gains one.
        existing = (path for path in self.sources if path.exists())
        version = 2 if files.stated_version == 2 or not files.are_merged else 3
        template = next(existing, self.config.with_name(_TEMPLATES[version]))
        header = rf"""^\s*\[.*runtimes\.["']?{re.escape(name)}["']?\s*[].]"""
        if re.search(header, _PART.sub("", read_text(template) or ""), re.MULTILINE):
            return Route(by_hand=template)
        keys = files.section_keys(files.main)
        return Route(
            [_TemplatePart(template, keys, DEFAULT), _RenderedPart(self.config, keys, DEFAULT)]
        )
