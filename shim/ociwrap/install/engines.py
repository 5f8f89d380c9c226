"""Plans the changes that register ociwrap with an engine, or take it out again."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ociwrap.base.errors import Failure
from ociwrap.base.locks import held_directory
from ociwrap.install import crio, docker, podman
from ociwrap.install.changes import Changes
from ociwrap.install.containerd import config as containerd
from ociwrap.install.containerd.search import find_containerd
from ociwrap.install.gpus import note_idle_cdi_files, offer_cdi_file
from ociwrap.install.handlers import EngineConfig, Wanted
from ociwrap.install.program import MAIN_POLICY, policy_name, policy_of, program_for
from ociwrap.live.survey import refused_namespaces
from ociwrap.policy.loader import BrokenPolicy, load_policy
from ociwrap.policy.names import locate
from ociwrap.policy.switch import notice_while_off
from ociwrap.policy.types import Policy
from ociwrap.policy.useless import useless_lines

ENGINES = ("containerd", "crio", "docker", "podman")
PodEngine = containerd.Config | crio.Config
_BY_HAND = "see the change with --dry-run, and make it in the image or machine config of this node"


@dataclass(frozen=True)
class Choice:
    """An engine, and the config or program by which the operator has named it."""

    engine: str
    path: Path | None = None
    program: str | None = None

    def read(self) -> EngineConfig:
        path = self.path and self.path.absolute()
        if path and not path.parent.is_dir():
            cause = f"--config: {path.parent} is not a directory"
            raise Failure(f"{cause}; correct the path, or create it")
        if self.engine == "containerd":
            return containerd.Config(find_containerd(path, self.program))
        if self.engine == "crio":
            return crio.Config(path)
        return docker.Config(path) if self.engine == "docker" else podman.Config(path)


@dataclass(frozen=True)
class Request:
    """What `install` was told. With no policy, the engine's usual one holds."""

    handler: str | None = None
    policy: str | None = None
    as_default: bool = False
    replaces: bool = False
    pod_annotations: list[str] = field(default_factory=list)
    bin_dir: Path | None = None
    spares_running: bool = True  # change nothing if a running pod would be refused
    vets_policy: bool = True  # change nothing if the policy is new, and has a line with no effect


@dataclass
class Plan:
    handler: str | None
    changes: Changes
    restart: str | None
    policy_name: str = ""
    # The running containers that the policy would refuse. If there are any, change nothing.
    refused: dict[str, Counter[str]] = field(default_factory=dict)
    is_default: bool = False  # containers that name no handler will get this one


def plan_install(config: EngineConfig, request: Request) -> Plan:
    handler, named, changes = request.handler, request.policy, Changes()
    changes.note(notice_while_off())
    if not isinstance(config, PodEngine):
        if not named and Path(MAIN_POLICY).exists():
            changes.note(f"{MAIN_POLICY} does not hold here; for it, add --policy {MAIN_POLICY}")
        named = named or "nvidia"
    elif request.replaces:
        handler = handler or config.default_handler
    elif named and locate(named) != MAIN_POLICY:
        handler = handler or f"ociwrap-{policy_name(named)}"
    handler = handler or "ociwrap"
    program, policy = program_for(named, changes)
    if request.vets_policy:
        _vet(policy, program.name in {Path(p).name for p in config.own_handlers.values()}, changes)
    flags = request.as_default, request.replaces, request.pod_annotations
    wanted = Wanted(handler, program, policy, *flags)
    config.install(wanted, changes)
    if (earlier := config.own_handlers.get(handler)) and Path(earlier).name != program.name:
        changes.note(f"{handler} had the policy {policy_of(earlier)}, and gets {policy['name']}")
    if isinstance(config, PodEngine) and request.replaces and handler not in config.handlers:
        changes.note(f"there is no handler {handler} to take over, so it is a new one")
    if isinstance(config, docker.Config):
        config.link_gpu_hook(wanted, request.bin_dir, changes)
    if not isinstance(config, PodEngine):
        offer_cdi_file(policy, isinstance(config, docker.Config), changes)
    is_default = request.as_default or config.default_handler == handler
    if isinstance(config, PodEngine) and changes and request.spares_running and is_default:
        refused = refused_namespaces(config.bundles, policy)
        if refused:
            return Plan(handler, changes, None, policy["name"], refused)
    return replace(_rehearsed(config, handler, changes), is_default=is_default)


def _vet(policy: Policy, is_in_use: bool, changes: Changes) -> None:
    """Turn a new policy away for a line that has no effect. One that the engine has stays."""
    faults = useless_lines(load_policy(policy["name"]))
    if faults and not is_in_use:
        raise BrokenPolicy(faults)
    for fault in faults:
        changes.note(fault)


def plan_uninstall(config: EngineConfig, handler: str | None) -> Plan:
    """Plan the removal of one of ociwrap's handlers, or of all if none is named."""
    changes = Changes()
    config.uninstall(handler, changes)
    if changes and not isinstance(config, PodEngine):
        takes_the_last = handler is None or [*config.own_handlers] == [handler]
        if takes_the_last:
            note_idle_cdi_files(changes)
    return _rehearsed(config, handler, changes)


def _rehearsed(config: EngineConfig, handler: str | None, changes: Changes) -> Plan:
    changes.try_on_a_copy()
    changes.if_read_only = changes.if_read_only or _BY_HAND
    # dockerd looks for the hook only when it starts.
    needs_restart = changes.texts or any(link.name == docker.HOOK for link in changes.links)
    return Plan(handler, changes, config.restart if needs_restart else None)


def make_changes(choice: Choice, make_plan: Callable[[EngineConfig], Plan]) -> Plan:
    """Plan changes and make them, starting again if the config has changed meanwhile.

    Planning reads the bundles, which can hang, so only the writing and its check are locked.
    """
    while True:
        config = choice.read()
        try:
            plan = make_plan(config)
        except Failure:
            if choice.read().texts == config.texts:
                raise
            continue
        if plan.refused or not plan.changes:
            return plan
        os.umask(0o022)
        try:
            config.path.parent.mkdir(parents=True, exist_ok=True)
            lock = held_directory(str(config.path.parent), str(config.path))
        except OSError as error:
            raise plan.changes.failure_to_write(config.path, error) from None
        with lock:
            if choice.read().texts == config.texts:
                plan.changes.carry_out()
                return plan
