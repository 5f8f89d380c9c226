"""The chart's DaemonSets, and how their pods are on each node."""

from dataclasses import dataclass, field
from typing import Literal

from ociwrap.cluster.api import Api
from ociwrap.cluster.objects import DAEMON_SETS, PODS, DaemonSet, Pod
from ociwrap.fleet.options import object_name
from ociwrap.verbs.agent_pod import CONTAINER

AgentState = Literal["absent", "not-running", "not-ready", "ready"]
_WORST_FIRST: tuple[AgentState, ...] = ("absent", "not-running", "not-ready", "ready")
_HANDLER_FLAG = "--handler="


@dataclass
class Agents:
    # By node, and then by handler.
    states: dict[str, dict[str, AgentState]] = field(default_factory=dict)
    # For each handler, whether the chart asks for it to be the default.
    wants_default: dict[str, bool] = field(default_factory=dict)
    namespaces: set[str] = field(default_factory=set)  # in which one runs


def find_agents(api: Api) -> Agents:
    """Go by the DaemonSets, so that the server need not search every namespace's pods."""
    agents = Agents()
    for daemon_set in list(api.each(DAEMON_SETS, DaemonSet)):
        command = _command_of(daemon_set)
        flags = [word for word in command if word.startswith(_HANDLER_FLAG)]
        if not flags:
            continue
        handler = flags[-1].removeprefix(_HANDLER_FLAG)
        if daemon_set.metadata.name != object_name(handler):
            continue
        is_wanted = agents.wants_default.get(handler, False)
        agents.wants_default[handler] = is_wanted or "--default" in command
        _add_pods(api, daemon_set, handler, agents)
    return agents


def _command_of(daemon_set: DaemonSet) -> list[str]:
    containers = daemon_set.spec.template.spec.containers
    return next((one.command for one in containers if one.name == CONTAINER), [])


def _add_pods(api: Api, daemon_set: DaemonSet, handler: str, agents: Agents) -> None:
    name, namespace = daemon_set.metadata.name, daemon_set.metadata.namespace
    labels = daemon_set.spec.selector.match_labels
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    for pod in api.each(PODS, Pod, namespace, labelSelector=selector):
        if not _is_agent(pod, name):
            continue
        state = _state_of(pod)
        if state != "not-running":
            agents.namespaces.add(namespace)
        # In a rollout a node can have two.
        on_node = agents.states.setdefault(pod.spec.node_name, {})
        on_node[handler] = max(state, on_node.get(handler, "absent"), key=_WORST_FIRST.index)


def _is_agent(pod: Pod, daemon_set: str) -> bool:
    """A tenant can copy every name and label, but one with a privileged pod has the node anyway."""
    owner = pod.metadata.owner
    if not owner or (owner.kind, owner.name) != ("DaemonSet", daemon_set):
        return False
    containers = pod.spec.containers
    return any(one.name == CONTAINER and one.security_context.privileged for one in containers)


def _state_of(pod: Pod) -> AgentState:
    if pod.metadata.deletion_timestamp or pod.status.phase != "Running":
        return "not-running"
    if CONTAINER not in pod.status.running_containers:
        return "not-running"
    return "ready" if pod.status.is_ready else "not-ready"
