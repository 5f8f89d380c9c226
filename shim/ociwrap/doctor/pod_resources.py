"""What the running kubelet says that it has allocated, by its pod-resources API."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple

from pure_protobuf.annotations import Field
from pure_protobuf.message import BaseMessage

from ociwrap.install.kubelet import running_kubelet
from ociwrap.install.local_calls import Service

_USUAL_ROOT = Path("/var/lib/kubelet")


# The parts of the API's messages that are needed here, by their numbers in its api.proto.
@dataclass
class _Request(BaseMessage):
    pass


@dataclass
class _Devices(BaseMessage):
    resource: Annotated[str, Field(1)] = ""
    ids: Annotated[list[str], Field(2)] = field(default_factory=list)


@dataclass
class _Container(BaseMessage):
    name: Annotated[str, Field(1)] = ""
    devices: Annotated[list[_Devices], Field(2)] = field(default_factory=list)


@dataclass
class _Pod(BaseMessage):
    name: Annotated[str, Field(1)] = ""
    namespace: Annotated[str, Field(2)] = ""
    containers: Annotated[list[_Container], Field(3)] = field(default_factory=list)


@dataclass
class _Pods(BaseMessage):
    items: Annotated[list[_Pod], Field(1)] = field(default_factory=list)


class HeldDevice(NamedTuple):
    pod: str  # NAMESPACE/NAME, since the API gives no uid
    container: str
    resource: str
    id: str


def kubelets_root() -> Path:
    """Raises Failure."""
    kubelet = running_kubelet()
    return (kubelet.daemon.path("root-dir") if kubelet else None) or _USUAL_ROOT


def held_devices() -> set[HeldDevice]:
    """Raises Failure. The API leaves out init containers, but for sidecars."""
    socket = kubelets_root() / "pod-resources/kubelet.sock"
    service = Service("the kubelet", str(socket), socket)
    return {
        HeldDevice(f"{pod.namespace}/{pod.name}", container.name, devices.resource, one)
        for pod in service.call("v1.PodResourcesLister/List", _Request(), _Pods).items
        for container in pod.containers
        for devices in container.devices
        for one in devices.ids
    }
