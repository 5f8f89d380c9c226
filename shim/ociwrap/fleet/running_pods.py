"""The node's running containers: which were not judged, and which a policy would refuse."""

import time
from contextlib import suppress

from ociwrap.base.call import SYSTEM_STATE
from ociwrap.base.errors import Failure, summarise
from ociwrap.base.globs import matches_any
from ociwrap.fleet import errands, metrics, node
from ociwrap.fleet.cri import Container, Loaded, RunningEngine
from ociwrap.fleet.options import Options
from ociwrap.fleet.status import Remark
from ociwrap.fleet.store import Revision, Store
from ociwrap.install.program import is_ociwrap, policy_of
from ociwrap.state.records import read_record
from ociwrap.verbs.agent_pod import POD_STEM

_SHOWN = 3
_COUNT_SECONDS = 15
# The rule ids for which each pod would be refused, by its namespace and name.
_Refused = dict[tuple[str, str], set[str]]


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
        self,
        engine: RunningEngine,
        loaded: Loaded,
        candidate: str,
        wanted: Revision,
        program: str | None,
    ) -> None:
        """Under the chart, keep back what would refuse a pod which is admitted now."""
        options, active = self._options, self._store.revision
        is_rollback = active and wanted.number < active.number
        if not (options.revision and active) or is_rollback:
            return
        running, is_default = engine.containers(), loaded.default == options.handler
        new = self._covered(running, is_default or wanted.is_default)
        old = self._covered(running, is_default or active.is_default)
        refused = self._newly_refused(program, candidate, new, options.policy_file, old)
        for name, policy in self._others_policies(loaded).items() if program else ():
            theirs = self._covered(running, loaded.default == name, name)
            refused |= self._newly_refused(program, policy, theirs, policy, theirs)
        if refused:
            pods = [
                f"{'/'.join(pod)} ({', '.join(sorted(refused[pod]))})" for pod in sorted(refused)
            ]
            remedy = "give them rules, or list their namespaces in acceptRefusalsIn"
            if program:
                remedy += (
                    f"; on the node, '{program} spec --check --live --suggest' writes the rules"
                )
            who = "as the default, it" if wanted.is_default > active.is_default else "it"
            raise Failure(f"{who} would refuse running pods: {summarise(pods, _SHOWN)}; {remedy}")

    def _newly_refused(
        self,
        program: str | None,
        policy: str,
        containers: list[Container],
        policy_now: str,
        judged_now: list[Container],
    ) -> _Refused:
        unaccepted = _outside(self._options.accept_refusals_in, containers)
        if refused := self._refused(policy, unaccepted, program):
            with suppress(Failure):  # then no pod is known to be refused already
                known = self._refused(policy_now, judged_now)
                refused = {pod: rule_ids for pod, rule_ids in refused.items() if pod not in known}
        return refused

    def _others_policies(self, loaded: Loaded) -> dict[str, str]:
        """Map each other handler that calls the same program to its policy."""
        shared, policies = node.path(f"{self._options.prefix}/bin/ociwrap"), {}
        for name, handler in loaded.handlers.items():
            called = handler["program"]
            if name != self._options.handler and is_ociwrap(called) and node.path(called) == shared:
                policies[name] = policy_of(called, node.entry)
        return policies

    def _covered(
        self, containers: list[Container], is_default: bool, handler: str = ""
    ) -> list[Container]:
        """Keep the containers that are meant to go through a handler, by default the agent's."""
        handlers = [handler or self._options.handler, *([""] if is_default else [])]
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

    def _refused(
        self, policy: str, containers: list[Container], program: str | None = None
    ) -> _Refused:
        pods = {i: (one.namespace, one.pod) for one in containers for i in (one.id, one.sandbox_id)}
        refused: _Refused = {}
        if not pods:
            return refused
        found = errands.send(self._options, "survey", program, path=policy, ids=list(pods))
        for container_id, rule_ids in found.items():
            refused.setdefault(pods[container_id], set()).update(rule_ids)
        return refused


def _outside(namespaces: list[str], containers: list[Container]) -> list[Container]:
    return [one for one in containers if not matches_any(namespaces, one.namespace)]
