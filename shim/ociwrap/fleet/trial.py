"""Tries a revision on the node, where only the trial sees it in the active one's place."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ociwrap.base.errors import Failure, complain
from ociwrap.base.globs import matches_any
from ociwrap.fleet import node, node_calls
from ociwrap.fleet.cri import Container, RunningEngine
from ociwrap.fleet.node_calls import EngineFacts
from ociwrap.fleet.observed import Refusals, Trial
from ociwrap.fleet.options import Options
from ociwrap.fleet.store import Revision
from ociwrap.verbs.agent_pod import POD_STEM

_STAGED = ".trial-"


@dataclass(frozen=True)
class Coverage:
    """The containers that are meant to go through one handler."""

    handler: str
    is_default: bool
    agents_namespace: str
    passed_over: list[str]  # globs of namespaces

    def among(self, containers: Iterable[Container]) -> list[Container]:
        return [one for one in containers if self._covers(one)]

    def _covers(self, container: Container) -> bool:
        if container.namespace == self.agents_namespace and container.pod.startswith(POD_STEM):
            return False
        if matches_any(self.passed_over, container.namespace):
            return False
        return container.handler == self.handler or (self.is_default and not container.handler)


@dataclass(frozen=True)
class Survey:
    """Which running containers to judge by one handler's policy, after the change and before it."""

    policy: str
    after: Coverage
    before: Coverage


def try_out(
    options: Options,
    engine: EngineFacts,
    revision: Revision,
    program: str | None,
    surveys: list[Survey],
) -> Trial:
    with _staged(options, revision) as view:
        policy = node_calls.check_policy(options, engine["search_path"], program, view)
        if policy["faults"]:
            return Trial(policy)
        report = node_calls.call_trial(options, program, view)
        if report["shortfall"]:
            complain(f"note: {report['shortfall']}")
        if report["failure"] or not surveys:
            return Trial(policy, start_failure=report["failure"])
        # Last, so that few pods can start between this look at them and the activation.
        running = RunningEngine(engine).containers().of_running_pods
        return Trial(policy, [_survey(options, one, running, program, view) for one in surveys])


def _survey(
    options: Options, survey: Survey, running: list[Container], program: str | None, view: node.View
) -> Refusals:
    after = refused_among(options, survey.policy, survey.after.among(running), program, view)
    if after:
        with suppress(Failure):  # then no pod is known to be refused already
            return Refusals(
                after, refused_among(options, survey.policy, survey.before.among(running))
            )
    return Refusals(after, {})


def refused_among(
    options: Options,
    policy: str,
    containers: list[Container],
    program: str | None = None,
    view: node.View | None = None,
    enforces: bool = False,
) -> dict[Container, list[str]]:
    ids = sorted({name for one in containers for name in (one.id, one.sandbox_id)})
    found = node_calls.call_survey(options, policy, ids, program, view, enforces) if ids else {}
    refused = {one: found.get(one.id, []) + found.get(one.sandbox_id, []) for one in containers}
    return {container: rule_ids for container, rule_ids in refused.items() if rule_ids}


@contextmanager
def _staged(options: Options, revision: Revision) -> Iterator[node.View]:
    """Copy the node's directory of policies, with the revision in the place of the active one.

    The copy lies inside the directory, so a bind that exposes the one exposes the other.
    """
    directory = Path(options.policy_file).parent
    copy = directory / f"{_STAGED}{options.handler}"
    replaced = Path(options.policy_file).name, Path(options.files_directory).name
    shutil.rmtree(node.entry(str(copy)), ignore_errors=True)
    try:
        node.path(directory).mkdir(parents=True, exist_ok=True)
        left_out = shutil.ignore_patterns(f"{_STAGED}*")
        shutil.copytree(node.path(directory), node.entry(str(copy)), True, left_out, _copy_file)
        for name in replaced:
            node.remove(str(copy / name))
        for name, data in revision.files.items():
            node.write(str(copy / Path(options.place_of(name)).relative_to(directory)), data)
        yield node.View(shown=str(copy), at=str(directory))
    finally:
        shutil.rmtree(node.entry(str(copy)), ignore_errors=True)


def _copy_file(source: str, copy: str) -> None:
    with suppress(FileNotFoundError):  # another agent's temporary file
        if Path(source).is_file():
            shutil.copy2(source, copy)
