"""Plans the changes that register ociwrap with an engine, or take it out again."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ociwrap.base.errors import Failure, cause_of
from ociwrap.base.locks import held_directory
from ociwrap.install import containerd, docker, podman
from ociwrap.install.changes import Changes
from ociwrap.install.program import MAIN_POLICY, policy_name, program_for
from ociwrap.live.survey import refused_namespaces
from ociwrap.policy.current import locate

ENGINES = {"containerd": containerd, "docker": docker, "podman": podman}
EngineConfig = containerd.Config | docker.Config | podman.Config


@dataclass
class Plan:
    handler: str | None
    changes: Changes
    policy_name: str = ""
    # The running containers that the policy would refuse. If there are any, change nothing.
    refused: dict[str, Counter[str]] = field(default_factory=dict)


def read_config(engine: str, path: Path | None) -> EngineConfig:
    if path and not path.parent.is_dir():
        raise Failure(f"--config: {path.parent} is not a directory; correct the path, or create it")
    module = ENGINES[engine]
    config: EngineConfig = module.Config((path or module.DEFAULT_CONFIG).absolute())
    return config


def plan_install(
    config: EngineConfig, handler: str | None, named: str | None, as_default: bool, bin_dir: Path
) -> Plan:
    """Plan a handler that runs ociwrap under the policy `named`."""
    if not isinstance(config, containerd.Config):
        named = named or "nvidia"
    elif named and locate(named) != MAIN_POLICY:
        handler = handler or f"ociwrap-{policy_name(named)}"
    handler, changes = handler or "ociwrap", Changes()
    program, policy = program_for(named, changes)
    config.install(handler, program, as_default, changes)
    if isinstance(config, docker.Config):
        docker.link_gpu_hook(program, bin_dir, changes)
    elif isinstance(config, containerd.Config):
        changes_default = changes and (as_default or config.default_handler == handler)
        if changes_default and (refused := refused_namespaces(config.bundles, policy)):
            return Plan(handler, changes, policy["name"], refused)
        config.validate(changes, {handler: str(program)})
    return Plan(handler, changes)


def plan_uninstall(config: EngineConfig, handler: str | None) -> Plan:
    """Plan the removal of one of ociwrap's handlers, or of all if none is named."""
    changes = Changes()
    config.uninstall(handler, changes)
    if isinstance(config, containerd.Config):
        config.validate(changes, {})
    return Plan(handler, changes)


def make_changes(engine: str, path: Path | None, make_plan: Callable[[EngineConfig], Plan]) -> Plan:
    """Plan changes and make them, starting again if the config has changed meanwhile.

    Planning runs the engine and reads the bundles, which can hang, so only the writing is locked.
    """
    while True:
        config = read_config(engine, path)
        plan = make_plan(config)
        if plan.refused or not plan.changes:
            return plan
        os.umask(0o022)
        try:
            config.path.parent.mkdir(parents=True, exist_ok=True)
            lock = held_directory(str(config.path.parent), str(config.path))
        except OSError as error:
            raise Failure(f"cannot write {config.path}: {cause_of(error)}") from None
        with lock:
            if read_config(engine, path).texts == config.texts:
                plan.changes.carry_out()
                return plan
