"""microk8s, which fills in a template's ${NAMES} at each start of containerd."""

from pathlib import Path

from ociwrap.base.types import Json
from ociwrap.install.changes import read_text
from ociwrap.install.containerd.files import Files, read_table, section_of
from ociwrap.install.containerd.plain import Plain, Route
from ociwrap.install.containerd.spelling import read_options
from ociwrap.install.dumps import leaves, merged
from ociwrap.install.toml_config import nested, table_at, value_at

TEMPLATE = "containerd-template.toml"
_PROGRAM = Path("/snap/microk8s/current/bin/containerd")


class Microk8s(Plain):
    name = "microk8s"
    service = "snap.microk8s.daemon-containerd"
    usual_configs = (Path("/var/snap/microk8s/current/args/containerd.toml"),)
    state = Path("/var/snap/microk8s/common/run/containerd")
    has_built_in_kubelet = True
    generates_config = True

    @classmethod
    def owns(cls, config: Path) -> bool:
        return config.name == "containerd.toml" and config.with_name(TEMPLATE).exists()

    @property
    def sources(self) -> list[Path]:
        return [self.config.with_name(TEMPLATE)]

    def program(self) -> str | None:
        return str(_PROGRAM) if _PROGRAM.exists() else None

    def templates(self) -> list[Path]:
        return self.sources  # the names are all inside strings, so it is TOML

    def with_placeholders(self, file: Path, model: str, handler: Json) -> Json:
        """Keep the model's ${NAMES}. What they stand for changes with each revision of the snap."""
        if file not in self.sources:
            return handler
        filled_in = _handler_in(self.config, model)
        for keys, value in leaves(_handler_in(file, model)):
            if "${" in str(value) and value_at(handler, keys) == value_at(filled_in, keys):
                handler = merged(handler, nested(keys, value))
        return handler

    def route(self, files: Files, name: str) -> Route:
        return Route(shared=[*self.sources, self.config])


def _handler_in(file: Path, name: str) -> Json:
    handler = table_at(section_of(read_table(read_text(file), file)), ("runtimes", name))
    options = read_options(table_at(handler, ("options",)), is_containerd_1=False)
    return handler | {"options": options}
