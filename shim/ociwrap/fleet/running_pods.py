"""The node's running containers: which were not judged, and which a policy would refuse."""

import time
from contextlib import suppress

from ociwrap.base.errors import Failure, summarise
from ociwrap.base.globs import matches_any
from ociwrap.fleet import errands, metrics, node
from ociwrap.fleet.cri import Container, RunningEngine
from ociwrap.fleet.options import Options
from ociwrap.fleet.status import Remark
from ociwrap.fleet.store import Revision, Store
from ociwrap.state.audit import SYSTEM_STATE
from ociwrap.state.records import read_record
from ociwrap.verbs.agent_pod import POD_STEM

_SHOWN = 3
_COUNT_SECONDS = 15


class RunningPods:
    def __init__(self, options: Options, store: Store, own_namespace: str) -> None:
        self._options, self._store, self._own_namespace = options, store, own_namespace
        self._judged: set[str] = set()
        self._next_count = 0.0
        self.unjudged = Remark()

    def count_unjudged(self, engine: RunningEngine, is_default: bool, exempt: list[str]) -> None:
        """Report those with no record, or with that of a policy which no agent put there."""
        if time.monotonic() < self._next_count:
            return
        try:
            covered = self._covered(engine.containers(), is_default)
        except Failure:  # the next pass will find the engine silent
            return
        self._judged = {c.id for c in covered if c.id in self._judged or self._was_judged(c)}
        missed = [c for c in _outside(exempt, covered) if c.id not in self._judged]
        metrics.UNJUDGED.set(len(missed))
        pods = summarise(sorted({f"{one.namespace}/{one.pod}" for one in missed}), _SHOWN)
        told = f"running containers that were not judged: {len(missed)}, in {pods}"
        self.unjudged(f"{told}; delete those pods" if missed else None)
        self._next_count = time.monotonic() + _COUNT_SECONDS

    def veto(
        self, engine: RunningEngine, is_default: bool, candidate: str, wanted: Revision
    ) -> None:
        """Under the chart, keep back a revision that would refuse a pod which is admitted now."""
        options, active = self._options, self._store.revision
        is_rollback = active and wanted.number < active.number
        if not (options.revision and active) or is_rollback:
            return
        running = engine.containers()
        new = self._covered(running, is_default or wanted.is_default)
        if refused := self._refused(candidate, _outside(options.accept_refusals_in, new)):
            old = self._covered(running, is_default or active.is_default)
            with suppress(Failure):  # then no pod is known to be refused already
                known = self._refused(options.policy_file, old)
                refused = {pod: rule_ids for pod, rule_ids in refused.items() if pod not in known}
        if refused:
            pods = [
                f"{'/'.join(pod)} ({', '.join(sorted(refused[pod]))})" for pod in sorted(refused)
            ]
            remedy = "give them rules, or list their namespaces in acceptRefusalsIn"
            who = "as the default, it" if wanted.is_default > active.is_default else "it"
            raise Failure(f"{who} would refuse running pods: {summarise(pods, _SHOWN)}; {remedy}")

    def _covered(self, containers: list[Container], is_default: bool) -> list[Container]:
        """Keep the containers that are meant to go through the handler."""
        handlers = self._options.handler, *[""] * is_default
        return [
            one
            for one in containers
            if one.handler in handlers
            and not (one.namespace == self._own_namespace and one.pod.startswith(POD_STEM))
        ]

    def _was_judged(self, container: Container) -> bool:
        paths = node.path(f"{SYSTEM_STATE}/containers").glob(f"*/{container.id}")
        records = filter(None, (read_record(str(path)) for path in paths))
        is_older = container.created < self._store.since  # than the list of hashes
        return any(is_older or one.get("policy_hash") in self._store.hashes for one in records)

    def _refused(self, policy: str, containers: list[Container]) -> dict[tuple[str, str], set[str]]:
        """Map each pod that the policy would refuse, by its namespace and name, to the rule ids."""
        pods = {i: (one.namespace, one.pod) for one in containers for i in (one.id, one.sandbox_id)}
        refused: dict[tuple[str, str], set[str]] = {}
        found = errands.send(self._options, "survey", path=policy, ids=list(pods)) if pods else {}
        for container_id, rule_ids in found.items():
            refused.setdefault(pods[container_id], set()).update(rule_ids)
        return refused


def _outside(namespaces: list[str], containers: list[Container]) -> list[Container]:
    return [one for one in containers if not matches_any(namespaces, one.namespace)]
