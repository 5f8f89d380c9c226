"""What an agent was told, and the names and places that follow from its handler."""

import zlib
from dataclasses import dataclass, field
from pathlib import Path

from ociwrap.policy.current import CONFIG_DIRECTORY
from ociwrap.verbs.agent_pod import POD_STEM, agent_directory

_METRICS_PORT = 9743


def object_name(handler: str) -> str:
    return handler if handler.startswith(POD_STEM) else f"{POD_STEM}-{handler}"


def node_label(handler: str) -> str:
    """Name the label by which the RuntimeClass chooses nodes. It is also the usual taint's key."""
    return f"ociwrap/{handler}"


def policy_name(handler: str) -> str:
    return "policy" if handler == "ociwrap" else handler.removeprefix("ociwrap-")


def node_program(prefix: str, handler: str) -> str:
    """Name the program that the engine calls. Its name chooses the policy."""
    name = policy_name(handler)
    return f"{prefix}/bin/ociwrap" + ("" if name == "policy" else f"-{name}")


def metrics_port(handler: str) -> int:
    """Give each handler a port of its own, since agents share the node's network."""
    return _METRICS_PORT + (0 if handler == "ociwrap" else 1 + zlib.adler32(handler.encode()) % 200)


@dataclass(frozen=True)
class Options:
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
    # The chart names the one revision that a pod may activate. Without it, the ConfigMap decides.
    revision: str | None = None
    accept_refusals_in: list[str] = field(default_factory=list)

    @property
    def config_path(self) -> Path | None:
        return Path(self.config) if self.config else None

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
