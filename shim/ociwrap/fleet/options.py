"""What an agent was told, and the names and places that follow from its handler."""

from dataclasses import dataclass, field
from pathlib import Path

from ociwrap.policy.names import CONFIG_DIRECTORY
from ociwrap.verbs.agent_pod import POD_STEM, agent_directory

POLICY = "policy.toml"  # its name in the ConfigMap


def object_name(handler: str) -> str:
    return handler if handler.startswith(POD_STEM) else f"{POD_STEM}-{handler}"


def node_label(handler: str) -> str:
    """Name the label by which the RuntimeClass chooses nodes. It is also the usual taint's key."""
    return f"ociwrap/{handler}"


def policy_name(handler: str) -> str:
    return "policy" if handler == "ociwrap" else handler.removeprefix("ociwrap-")


def program_name(handler: str) -> str:
    """Name the program that the engine calls. Its name chooses the policy."""
    name = policy_name(handler)
    return "ociwrap" if name == "policy" else f"ociwrap-{name}"


@dataclass(frozen=True)
class Options:
    """These go along with each node call, and so must stay as every release knows them."""

    handler: str
    prefix: str
    config: str | None = None
    containerd: str | None = None
    restart_command: str | None = None
    default: bool = False
    replace: bool = False
    serve: bool = False
    pod_annotations: list[str] = field(default_factory=list)
    taint: str | None = None
    metrics: str | None = None  # ADDRESS:PORT
    revision: str | None = None  # the digest of the one revision that this pod may activate
    accept_refusals_in: list[str] = field(default_factory=list)

    @property
    def config_path(self) -> Path | None:
        return Path(self.config) if self.config else None

    @property
    def launcher(self) -> str:
        return f"{self.prefix}/bin/ociwrap"

    @property
    def policy_file(self) -> str:
        return f"{CONFIG_DIRECTORY}/{policy_name(self.handler)}.toml"

    @property
    def files_directory(self) -> str:
        name = policy_name(self.handler)
        return f"{CONFIG_DIRECTORY}/{'files' if name == 'policy' else f'{name}-files'}"

    @property
    def own_directory(self) -> str:
        return agent_directory(self.prefix, policy_name(self.handler))

    def place_of(self, name: str) -> str:
        """Say where on the node a file of the ConfigMap goes."""
        return self.policy_file if name == POLICY else f"{self.files_directory}/{name}"
