"""The few fields of Kubernetes' objects that the webhook reads. The decoder skips the rest."""

import sys
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Raw, Struct, field


class Metadata(Struct, rename="camel"):
    name: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: datetime | None = None


class Object(Struct):
    metadata: Metadata


class Taint(Struct, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Struct):
    taints: list[Taint] = []


class NodeStatus(Struct):
    capacity: dict[str, str] = {}


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    def __post_init__(self) -> None:
        """Thousands are kept, and most of their words are the same."""
        metadata, capacity = self.metadata, self.status.capacity
        metadata.labels = {sys.intern(k): sys.intern(text) for k, text in metadata.labels.items()}
        annotations = metadata.annotations.items()
        metadata.annotations = {k: text for k, text in annotations if k.startswith("ociwrap/")}
        self.status.capacity = {sys.intern(name): "" for name in capacity if "/" in name}


class Scheduling(Struct, rename="camel"):
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class RuntimeClass(Object):
    handler: str
    scheduling: Scheduling = field(default_factory=Scheduling)


class ConfigMap(Object):
    data: dict[str, str] = {}


class MatchCondition(Struct):
    name: str
    expression: str


class ClientConfig(Struct, rename="camel"):
    ca_bundle: bytes = b""


class Webhook(Struct, rename="camel"):
    name: str
    client_config: ClientConfig
    match_conditions: list[MatchCondition] = []


class Version(Struct, rename="camel"):
    name: str
    resource_version: str


class WebhookConfiguration(Struct):
    metadata: Version
    webhooks: list[Webhook] = []


class Request(Struct, rename="camel"):
    uid: str
    namespace: Annotated[str, Meta(pattern=r"\A[-a-z0-9]{1,63}\Z")]  # it becomes part of a URL
    object: Raw
    old_object: Raw = Raw()


class Review(Struct):
    request: Request
