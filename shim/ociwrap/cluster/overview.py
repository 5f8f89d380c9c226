"""Reads all that `ociwrap status` shows."""

from contextlib import closing
from dataclasses import dataclass

from ociwrap.cluster.agents import find_agents
from ociwrap.cluster.api import Api
from ociwrap.cluster.kubeconfig import Target, find_target
from ociwrap.cluster.new_policy import Tried, try_policy
from ociwrap.cluster.nodes import NodeState, states_of
from ociwrap.cluster.objects import NODES, Node
from ociwrap.cluster.workloads import Finding, Name, WorkloadFinding, by_workload, workloads_of
from ociwrap.policy.types import Policy


@dataclass(frozen=True)
class NewPolicy:
    name: str
    hash: str
    covered: int  # running pods
    not_covered: int
    refused: list[WorkloadFinding]  # these would stop a rollout
    refused_already: list[WorkloadFinding]
    not_judged: list[WorkloadFinding]


@dataclass(frozen=True)
class Overview:
    context: str | None
    server: str
    nodes: list[NodeState]
    windows_nodes: list[str]
    unjudged: list[WorkloadFinding]
    refused: list[WorkloadFinding]  # by the policy in force, enforced
    new_policy: NewPolicy | None

    @property
    def all_enforce(self) -> bool:
        return bool(self.nodes) and all(state.is_enforcing for state in self.nodes)


def read_overview(policy: Policy | None) -> Overview:
    target = find_target()
    with closing(Api(target)) as api:
        return _read(api, target, policy)


def _read(api: Api, target: Target, policy: Policy | None) -> Overview:
    nodes = sorted(api.each(NODES, Node), key=lambda node: node.metadata.name)
    agents = find_agents(api)
    by_node = {node.metadata.name: states_of(node, agents) for node in nodes}
    states = [state for own in by_node.values() for state in own]
    unjudged, refused = _reported(states)
    tried = try_policy(api, policy, states, agents) if policy else Tried()
    pods = {finding.pod for finding in unjudged + refused} | tried.owners.keys()
    workloads = workloads_of(api, pods, tried.owners)
    new_policy = None
    if policy:
        new_policy = NewPolicy(
            policy["name"],
            policy["hash"],
            tried.covered,
            tried.not_covered,
            refused=by_workload(tried.refused, workloads),
            refused_already=by_workload(tried.refused_already, workloads),
            not_judged=by_workload(tried.not_judged, workloads),
        )
    return Overview(
        target.context,
        target.cluster.server,
        states,
        windows_nodes=[name for name, own in by_node.items() if not own],
        unjudged=by_workload(unjudged, workloads),
        refused=by_workload(refused, workloads),
        new_policy=new_policy,
    )


def _reported(states: list[NodeState]) -> tuple[list[Finding], list[Finding]]:
    """List the pods that the agents call unjudged, and those that their policy would refuse."""
    unjudged, refused = [], []
    for state in states:
        if not (state.handler and state.report):
            continue
        for pod in state.report.pods or ():
            finding = Finding(state.handler, state.name, Name(pod.namespace, pod.name), pod.rules)
            if pod.is_unjudged:
                unjudged.append(finding)
            if pod.rules:
                refused.append(finding)
    return unjudged, refused
