"""Asks the running engine what it has loaded and what runs. Its files may say something else."""

import json
import tomllib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, TypeVar

from pure_protobuf.annotations import Field
from pure_protobuf.message import BaseMessage

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.fleet import node
from ociwrap.fleet.node_calls import EngineFacts, Handler
from ociwrap.install.local_calls import Service

_Message = TypeVar("_Message", bound=BaseMessage)
_RUNNING = 1


# The parts of the CRI's messages that are needed here, by their numbers in its api.proto.
@dataclass
class _Request(BaseMessage):
    verbose: Annotated[bool | None, Field(1)] = None


@dataclass
class _SandboxRequest(BaseMessage):
    id: Annotated[str, Field(1)] = ""
    verbose: Annotated[bool, Field(2)] = True


@dataclass
class _Entry(BaseMessage):
    key: Annotated[str, Field(1)] = ""
    value: Annotated[str, Field(2)] = ""


@dataclass
class _Status(BaseMessage):
    info: Annotated[list[_Entry], Field(2)] = field(default_factory=list)

    def parsed(self, key: str) -> Json:
        found: Json = json.loads({entry.key: entry.value for entry in self.info}[key])
        return found


@dataclass
class _PodName(BaseMessage):
    name: Annotated[str, Field(1)] = ""
    namespace: Annotated[str, Field(3)] = ""


@dataclass
class _Sandbox(BaseMessage):
    id: Annotated[str, Field(1)] = ""
    metadata: Annotated[_PodName, Field(2)] = field(default_factory=_PodName)
    handler: Annotated[str, Field(7)] = ""


@dataclass
class _Sandboxes(BaseMessage):
    items: Annotated[list[_Sandbox], Field(1)] = field(default_factory=list)


@dataclass
class _Container(BaseMessage):
    id: Annotated[str, Field(1)] = ""
    sandbox_id: Annotated[str, Field(2)] = ""
    state: Annotated[int, Field(6)] = 0
    created_at: Annotated[int, Field(7)] = 0


@dataclass
class _Containers(BaseMessage):
    items: Annotated[list[_Container], Field(1)] = field(default_factory=list)


@dataclass(frozen=True)
class Loaded:
    """The handlers that the engine would use for a pod that starts now."""

    handlers: dict[str, Handler]
    default: str


@dataclass(frozen=True)
class Container:
    id: str
    sandbox_id: str
    namespace: str
    pod: str
    handler: str  # empty if its pod names no RuntimeClass
    created: float

    @property
    def full_name(self) -> str:
        """Of its pod."""
        return f"{self.namespace}/{self.pod}"


class RunningEngine:
    def __init__(self, facts: EngineFacts) -> None:
        self._name, self._socket = facts["name"], facts["socket"]

    def loaded(self) -> Loaded:
        try:
            return self._crios() if self._name == "crio" else self._containerds()
        except (KeyError, ValueError) as error:
            raise Failure(f"{self._name} does not report its handlers: {error!r}") from None

    def _containerds(self) -> Loaded:
        status = self._call("Status", _Request(verbose=True), _Status)
        config = status.parsed("config")["containerd"]

        def handler(table: Json) -> Handler:
            options = table.get("options") or {}
            return {
                "program": options.get("BinaryName", ""),
                "pod_annotations": table.get("PodAnnotations") or [],
                "uses_systemd": options.get("SystemdCgroup", False),
            }

        handlers = {name: handler(table) for name, table in config["runtimes"].items()}
        return Loaded(handlers, config["defaultRuntimeName"])

    def _crios(self) -> Loaded:
        """CRI-O has a plain HTTP service on the same socket."""
        config = tomllib.loads(self._service().get("config"))["crio"]["runtime"]
        handlers = {
            name: Handler(program=table["runtime_path"], pod_annotations=[], uses_systemd=False)
            for name, table in config["runtimes"].items()
        }
        return Loaded(handlers, config["default_runtime"])

    def containers(self) -> list[Container]:
        running = self._call("ListContainers", _Request(), _Containers).items
        pods = {one.id: one for one in self._call("ListPodSandbox", _Request(), _Sandboxes).items}
        return [
            Container(
                one.id,
                pod.id,
                pod.metadata.namespace,
                pod.metadata.name,
                pod.handler or self._unlisted_handler(pod.id),
                one.created_at / 1e9,
            )
            for one in running
            if one.state == _RUNNING and (pod := pods.get(one.sandbox_id))
        ]

    def _unlisted_handler(self, sandbox_id: str) -> str:
        return _crios_handler(self._service(), sandbox_id) if self._name == "crio" else ""

    def _call(self, method: str, request: BaseMessage, answer: type[_Message]) -> _Message:
        return self._service().call(f"runtime.v1.RuntimeService/{method}", request, answer)

    def _service(self) -> Service:
        return Service(self._name, self._socket, node.path(self._socket))


@lru_cache(maxsize=1024)
def _crios_handler(service: Service, sandbox_id: str) -> str:
    """CRI-O lists a sandbox without its handler, and notes that only in the sandbox's spec."""
    method = "runtime.v1.RuntimeService/PodSandboxStatus"
    status = service.call(method, _SandboxRequest(sandbox_id), _Status)
    try:
        spec = status.parsed("info")["runtimeSpec"]
        return str(spec["annotations"]["io.kubernetes.cri-o.RuntimeHandler"])
    except (KeyError, ValueError) as error:
        raise Failure(f"crio does not report a pod's handler: {error!r}") from None
