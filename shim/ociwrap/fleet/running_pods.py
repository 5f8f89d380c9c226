"""The node's running containers: which were not judged, and which a policy would refuse."""

from ociwrap.base.errors import summarise
from ociwrap.base.globs import matches_any
from ociwrap.fleet import errands, node
from ociwrap.fleet.cri import Container, RunningEngine
from ociwrap.fleet.options import Options
from ociwrap.fleet.store import Store
from ociwrap.state.audit import SYSTEM_STATE
from ociwrap.state.records import read_record
from ociwrap.verbs.agent_pod import POD_STEM

_SHOWN = 3


class RunningPods:
    def __init__(self, options: Options, store: Store, own_namespace: str) -> None:
        self._options, self._store, self._own_namespace = options, store, own_namespace
        self._judged: set[str] = set()

    def covered(self, engine: RunningEngine, is_default: bool) -> list[Container]:
        """List the containers that are meant to go through the handler."""
        handlers = self._options.handler, *[""] * is_default
        return [
            one
            for one in engine.containers()
            if one.handler in handlers
            and not (one.namespace == self._own_namespace and one.pod.startswith(POD_STEM))
        ]

    def unjudged(self, containers: list[Container], exempt: list[str]) -> list[Container]:
        """Find those with no record, or with that of a policy which no agent put there."""
        self._judged = {c.id for c in containers if c.id in self._judged or self._was_judged(c)}
        missed = (one for one in containers if one.id not in self._judged)
        return [one for one in missed if not matches_any(exempt, one.namespace)]

    def _was_judged(self, container: Container) -> bool:
        paths = node.path(f"{SYSTEM_STATE}/containers").glob(f"*/{container.id}")
        records = filter(None, (read_record(str(path)) for path in paths))
        is_older = container.created < self._store.since  # than the list of hashes
        return any(is_older or one.get("policy_hash") in self._store.hashes for one in records)

    def refused(self, policy: str, containers: list[Container]) -> dict[tuple[str, str], set[str]]:
        """Map each pod that the policy would refuse, by its namespace and name, to the rule ids."""
        pods = {i: (one.namespace, one.pod) for one in containers for i in (one.id, one.sandbox_id)}
        refused: dict[tuple[str, str], set[str]] = {}
        found = errands.send(self._options, "survey", path=policy, ids=list(pods)) if pods else {}
        for container_id, rule_ids in found.items():
            refused.setdefault(pods[container_id], set()).update(rule_ids)
        return refused


def name_refused(refused: dict[tuple[str, str], set[str]]) -> str:
    pods = [f"{'/'.join(pod)} ({', '.join(sorted(ids))})" for pod, ids in sorted(refused.items())]
    return summarise(pods, _SHOWN)


def name_pods(containers: list[Container]) -> str:
    return summarise(sorted({f"{one.namespace}/{one.pod}" for one in containers}), _SHOWN)
