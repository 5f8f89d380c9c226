"""Asks the running engine what it has loaded and what runs. Its files may say something else."""

import tomllib
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from pure_protobuf.message import BaseMessage

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.fleet import node
from ociwrap.fleet.node_calls import EngineFacts, Handler
from ociwrap.install import cri_messages as cri
from ociwrap.install.containerd.spelling import read_options
from ociwrap.install.local_calls import Service

_Message = TypeVar("_Message", bound=BaseMessage)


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
    pod_created: float

    @property
    def full_name(self) -> str:
        """Of its pod."""
        return f"{self.namespace}/{self.pod}"


@dataclass(frozen=True)
class Containers:
    running: list[Container]
    ended: list[Container]
    # What the running pods would start again: also init containers, and those that keep crashing.
    of_running_pods: list[Container]
    namespaces: frozenset[str] = frozenset()  # of all pods, even those with no container yet


class RunningEngine:
    def __init__(self, facts: EngineFacts) -> None:
        self._name, self._socket = facts["name"], facts["socket"]

    def loaded(self) -> Loaded:
        try:
            return self._crios() if self._name == "crio" else self._containerds()
        except (KeyError, ValueError) as error:
            raise Failure(f"{self._name} does not report its handlers: {error!r}") from None

    def _containerds(self) -> Loaded:
        status = self._call("Status", cri.Request(verbose=True), cri.Status)
        config = status.parsed("config")["containerd"]
        is_containerd_1 = "defaultRuntime" in config  # a table that containerd 2 has dropped

        def handler(table: Json) -> Handler:
            options = read_options(table.get("options") or {}, is_containerd_1)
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

    def containers(self) -> Containers:
        listed = self._call("ListContainers", cri.Request(), cri.Containers).items
        sandboxes = self._call("ListPodSandbox", cri.Request(), cri.Sandboxes).items
        pods = {one.id: one for one in sandboxes}
        running, ended = [], []
        latest: dict[tuple[str, str], Container] = {}
        for one in sorted(listed, key=lambda one: one.created_at):
            pod = pods.get(one.sandbox_id)
            if not pod or one.state not in (cri.RUNNING, cri.EXITED):
                continue
            container = Container(
                one.id,
                pod.id,
                pod.metadata.namespace,
                pod.metadata.name,
                pod.handler or self._unlisted_handler(pod.id),
                one.created_at / 1e9,
                pod.created_at / 1e9,
            )
            if one.state == cri.RUNNING:
                running.append(container)
            else:
                ended.append(container)
            if one.state == cri.RUNNING or pod.state == cri.READY:
                latest[pod.id, one.metadata.name] = container
        namespaces = frozenset(one.metadata.namespace for one in sandboxes)
        return Containers(running, ended, list(latest.values()), namespaces)

    def _unlisted_handler(self, sandbox_id: str) -> str:
        return _crios_handler(self._service(), sandbox_id) if self._name == "crio" else ""

    def _call(self, method: str, request: BaseMessage, answer: type[_Message]) -> _Message:
        return self._service().call(f"{cri.RUNTIME}/{method}", request, answer)

    def _service(self) -> Service:
        return Service(self._name, self._socket, node.path(self._socket))


@lru_cache(maxsize=1024)
def _crios_handler(service: Service, sandbox_id: str) -> str:
    """CRI-O lists a sandbox without its handler, and notes that only in the sandbox's spec."""
    method = f"{cri.RUNTIME}/PodSandboxStatus"
    status = service.call(method, cri.ById(sandbox_id, verbose=True), cri.Status)
    try:
        spec = status.parsed("info")["runtimeSpec"]
        return str(spec["annotations"]["io.kubernetes.cri-o.RuntimeHandler"])
    except (KeyError, ValueError) as error:
        raise Failure(f"crio does not report a pod's handler: {error!r}") from None
