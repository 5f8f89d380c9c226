"""`doctor`: whether the engine that runs the pods is set up to go on calling ociwrap."""

from collections.abc import Iterator
from contextlib import suppress

from ociwrap.doctor.diagnosis import Diagnosis, error, from_failure, ok, warning
from ociwrap.install.annotations import unforwarded
from ociwrap.install.containerd.config import Config
from ociwrap.install.containerd.handlers import UNTRUSTED
from ociwrap.install.engines import PodEngine
from ociwrap.install.kubelet import running_kubelet
from ociwrap.install.program import policy_of
from ociwrap.policy.loader import BrokenPolicy, load_policy


def check_pod_bypass(config: PodEngine) -> Iterator[Diagnosis]:
    own = config.own_handlers
    if config.default_handler not in own:
        message = f"a pod that names no RuntimeClass gets the handler {config.default_handler}"
        remedy = f"ociwrap install {config.name} --default, or require the class at admission"
        yield warning("bypass", message, remedy)
    if others := [name for name in config.handlers if name not in (*own, config.default_handler)]:
        message = f"a RuntimeClass for {', '.join(others)} would go round ociwrap"
        named = others[0] if len(others) == 1 else "NAME for each"
        command = f"ociwrap install {config.name} --replace --handler {named}"
        remedy = f"{command}, or let nobody use such a class"
        yield warning("bypass", message, remedy)


def check_containerd(config: Config) -> Iterator[Diagnosis]:
    for name, program in config.own_handlers.items():
        if lapse := config.lapse_of(name):
            yield from_failure("engine", f"the handler {name} will not last: {lapse}", "warning")
        with suppress(BrokenPolicy):  # which has a check of its own
            policy, handler = load_policy(policy_of(program)).compile(), config.handlers[name]
            if fault := unforwarded(name, policy, handler.get("pod_annotations", [])):
                yield from_failure("annotations", fault, "warning")
    if config.default_handler in config.own_handlers and config.bypass_by_annotation:
        yield from_failure("bypass", config.bypass_by_annotation, "warning")
    yield from _check_cgroup_driver(config)


def _check_cgroup_driver(config: Config) -> Iterator[Diagnosis]:
    def driver_of(handler: str) -> str:
        return "systemd" if config.uses_systemd(handler) else "cgroupfs"

    who, expected = f"the handler {config.model}", driver_of(config.model)
    kubelet = running_kubelet()
    # containerd 2 tells a kubelet that asks, and goes by its default handler.
    if kubelet and not (config.files.are_merged and kubelet.asks_for_driver):
        who, expected = "the kubelet", kubelet.cgroup_driver
    setting = f"set SystemdCgroup = {str(expected == 'systemd').lower()}"
    for handler in config.own_handlers:
        uses = f"{handler} uses {driver_of(handler)}"
        mismatch = f"{uses} and {who} {expected}, so pods would keep restarting"
        if driver_of(handler) == expected:
            like = "" if who == f"the handler {handler}" else f", as {who} does"
            yield ok("cgroup-driver", f"{uses}{like}")
        elif not config.is_taken_over(handler):
            remedy = f"run 'ociwrap install containerd --handler {handler}' with its --policy"
            if driver_of(config.model) != expected:
                remedy = f"{setting} in the options of every handler"
            yield error("cgroup-driver", mismatch, remedy)
        elif handler == UNTRUSTED and handler != config.default_handler:
            # AKS makes it so, and it is ours only so that no pod can escape through it.
            yield ok("cgroup-driver", f"{uses}, as it did before it was taken over")
        else:
            # `install` keeps the driver that it had, and a drop-in's copy hides the original.
            give_back = f"run 'ociwrap uninstall containerd --handler {handler}'"
            remedy = f"{give_back}, {setting} in its options, and take it over again"
            report = error if handler == config.default_handler else warning
            yield report("cgroup-driver", mismatch, remedy)
