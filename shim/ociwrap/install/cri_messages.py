"""The parts of the CRI's messages that are needed here, by their numbers in its api.proto."""

import json
from dataclasses import dataclass, field
from typing import Annotated

from pure_protobuf.annotations import Field
from pure_protobuf.message import BaseMessage

from ociwrap.base.types import Json

RUNTIME, IMAGES = "runtime.v1.RuntimeService", "runtime.v1.ImageService"
READY = 0  # a sandbox
RUNNING, EXITED = 1, 2  # a container
NODES_NAMESPACE = 2


@dataclass
class Request(BaseMessage):
    verbose: Annotated[bool | None, Field(1)] = None


@dataclass
class ById(BaseMessage):
    id: Annotated[str, Field(1)] = ""
    verbose: Annotated[bool | None, Field(2)] = None


@dataclass
class Entry(BaseMessage):
    key: Annotated[str, Field(1)] = ""
    value: Annotated[str, Field(2)] = ""


@dataclass
class Status(BaseMessage):
    info: Annotated[list[Entry], Field(2)] = field(default_factory=list)

    def parsed(self, key: str) -> Json:
        found: Json = json.loads({entry.key: entry.value for entry in self.info}[key])
        return found


@dataclass
class PodName(BaseMessage):
    name: Annotated[str, Field(1)] = ""
    uid: Annotated[str, Field(2)] = ""
    namespace: Annotated[str, Field(3)] = ""


@dataclass
class Sandbox(BaseMessage):
    id: Annotated[str, Field(1)] = ""
    metadata: Annotated[PodName, Field(2)] = field(default_factory=PodName)
    state: Annotated[int, Field(3)] = READY
    created_at: Annotated[int, Field(4)] = 0
    handler: Annotated[str, Field(7)] = ""


@dataclass
class Sandboxes(BaseMessage):
    items: Annotated[list[Sandbox], Field(1)] = field(default_factory=list)


@dataclass
class ContainerName(BaseMessage):
    name: Annotated[str, Field(1)] = ""


@dataclass
class Container(BaseMessage):
    id: Annotated[str, Field(1)] = ""
    sandbox_id: Annotated[str, Field(2)] = ""
    metadata: Annotated[ContainerName, Field(3)] = field(default_factory=ContainerName)
    state: Annotated[int, Field(6)] = 0
    created_at: Annotated[int, Field(7)] = 0


@dataclass
class Containers(BaseMessage):
    items: Annotated[list[Container], Field(1)] = field(default_factory=list)


@dataclass
class Times(BaseMessage):
    started_at: Annotated[int, Field(5)] = 0


@dataclass
class ContainerStatus(Status):
    status: Annotated[Times, Field(1)] = field(default_factory=Times)
    # The library reads no inherited field.
    info: Annotated[list[Entry], Field(2)] = field(default_factory=list)


@dataclass
class Namespaces(BaseMessage):
    network: Annotated[int, Field(1)] = 0


@dataclass
class SecurityContext(BaseMessage):
    namespaces: Annotated[Namespaces, Field(1)]


@dataclass
class LinuxSandbox(BaseMessage):
    cgroup_parent: Annotated[str, Field(1)]
    security_context: Annotated[SecurityContext, Field(2)]


@dataclass
class SandboxConfig(BaseMessage):
    metadata: Annotated[PodName, Field(1)]
    log_directory: Annotated[str, Field(3)]
    labels: Annotated[list[Entry], Field(6)]
    linux: Annotated[LinuxSandbox, Field(8)]


@dataclass
class RunSandbox(BaseMessage):
    config: Annotated[SandboxConfig, Field(1)]
    handler: Annotated[str, Field(2)]


@dataclass
class Image(BaseMessage):
    name: Annotated[str, Field(1)] = ""


@dataclass
class ImageStatus(BaseMessage):
    """Both the request and the answer, which has no image if the node lacks it."""

    image: Annotated[Image | None, Field(1)] = None
