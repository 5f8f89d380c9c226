"""microk8s, which fills in a template's ${NAMES} at each start of containerd."""

from pathlib import Path

from ociwrap.install.containerd.files import Files
from ociwrap.install.containerd.plain import Plain, Route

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

    def route(self, files: Files, name: str) -> Route:
        return Route(shared=[*self.sources, self.config])
