"""Has the running engine start a sandbox through a handler, to see whether it calls ociwrap.

A config can be misread, and the engine's own report of it too. A call cannot.
"""

import re
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from pure_protobuf.message import BaseMessage

from ociwrap.base.call import SYSTEM_STATE
from ociwrap.base.errors import Failure, shorten
from ociwrap.install import cri_messages as cri
from ociwrap.install.containerd import config as containerd
from ociwrap.install.engines import PodEngine
from ociwrap.install.local_calls import Service
from ociwrap.install.program import policy_of
from ociwrap.state.records import read_record
from ociwrap.verbs.proof import NAMESPACE, REACHED

Verdict = Literal[
    "proven",
    "disproven",  # the engine runs something else, or passes the wrong flags
    "failed",  # no sandbox starts through it
    "untried",
]
_Message = TypeVar("_Message", bound=BaseMessage)
_SECONDS = 20
ANSWER = re.compile(rf"{REACHED} under the policy (?P<policy>.*?); .*?flags: (?P<flags>[a-z -]*)")
# As a config spells them, and as the engine reports what the shim got.
_FLAG_OF_KEY = {
    "NoNewKeyring": "no-new-keyring",
    "NoPivotRoot": "no-pivot",
    "SystemdCgroup": "systemd-cgroup",
}
_FLAG_OF_OPTION = {
    "no_new_keyring": "no-new-keyring",
    "no_pivot_root": "no-pivot",
    "systemd_cgroup": "systemd-cgroup",
}


@dataclass(frozen=True)
class Proof:
    verdict: Verdict
    message: str


@dataclass(frozen=True)
class _Sighting:
    """What became of one sandbox."""

    was_called: bool
    flags: frozenset[str] | None = None
    policy: str | None = None


def prove(config: PodEngine, handler: str, as_default: bool = False) -> Proof:
    """With `as_default` the sandbox names no handler, and must get this one's policy anyway."""
    engine = _Engine(config)
    who = f"{config.name}'s " + ("default handler" if as_default else f"handler {handler}")
    try:
        if image := engine.missing_image():
            cause = f"the node lacks the sandbox image {image}, and nothing is pulled for this"
            return Proof("untried", f"{who} is unproven: {cause}")
        seen = engine.try_sandbox("" if as_default else handler)
    except Failure as failure:
        return Proof("failed", f"{who} starts no sandbox: {shorten(str(failure), 500)}")
    if not seen.was_called:
        return Proof("disproven", f"{who} started a sandbox without ociwrap")
    if seen.policy and (expected := _policy_of(config, handler)) and seen.policy != expected:
        return Proof("disproven", f"{who} gets the policy {seen.policy}, and not {expected}")
    if difference := _difference_in_flags(config, handler, engine, seen):
        return Proof("disproven", f"{who} {difference}")
    return Proof("proven", f"{who} has called ociwrap")


def _policy_of(config: PodEngine, handler: str) -> str | None:
    program = config.own_handlers.get(handler)
    return policy_of(program) if program else None


def _records_of(sandbox_id: str) -> list[Path]:
    return list(Path(SYSTEM_STATE, "containers").glob(f"*/{sandbox_id}"))


def _recorded_policy(sandbox_id: str) -> str | None:
    for path in _records_of(sandbox_id):
        if record := read_record(str(path)):
            return record["policy"]
    return None


def _difference_in_flags(
    config: PodEngine, handler: str, engine: "_Engine", seen: _Sighting
) -> str | None:
    """Hold a copy to its model, and a handler that was taken over to the options that it kept."""
    if not isinstance(config, containerd.Config):  # CRI-O passes every handler the same flags
        return None
    if seen.flags is None or config.model in config.own_handlers:
        return None
    theirs: frozenset[str] | None
    if config.is_taken_over(handler):
        whose, options = "its own options give", config.handlers[handler]["options"]
        theirs = frozenset(flag for key, flag in _FLAG_OF_KEY.items() if options.get(key))
    else:
        whose = f"the handler {config.model} gets"
        try:
            theirs = engine.try_sandbox(config.model).flags
        except Failure:  # a handler that starts nothing is no model
            return None
    if theirs is None or seen.flags == theirs:
        return None
    ours, others = (" ".join(f"--{f}" for f in sorted(one)) for one in (seen.flags, theirs))
    return f"gets {ours or 'no flags'}, where {whose} {others or 'none'}"


class _Engine:
    def __init__(self, config: PodEngine) -> None:
        self._config = config
        self._service = Service(config.name, str(config.socket), config.socket, _SECONDS)

    def missing_image(self) -> str | None:
        """The engine would pull it. Only some releases of containerd say which one they use."""
        name = self._config.sandbox_image
        if self._config.name == "containerd":
            status = self._call("Status", cri.Request(verbose=True), cri.Status)
            with suppress(KeyError, ValueError):
                name = status.parsed("config")["sandboxImage"] or name
        request = cri.ImageStatus(cri.Image(name))
        found = self._service.call(f"{cri.IMAGES}/ImageStatus", request, cri.ImageStatus)
        return None if found.image else name

    def try_sandbox(self, handler: str) -> _Sighting:
        pod = cri.PodName("proof", str(uuid.uuid4()), NAMESPACE)
        try:
            with tempfile.TemporaryDirectory(prefix="ociwrap-proof-", dir="/run") as logs:
                request = cri.RunSandbox(self._sandbox(pod, logs), handler)
                started = self._call("RunPodSandbox", request, cri.ById).id
            # While an upgrade waits, the engine calls a release that judges it like any other.
            policy = _recorded_policy(started)
            return _Sighting(policy is not None, self._flags_of(started), policy)
        except Failure as failure:
            if answer := ANSWER.search(str(failure)):
                return _Sighting(True, frozenset(answer["flags"].split()), answer["policy"])
            if "ociwrap: refused by policy" in str(failure):  # likewise
                return _Sighting(True)
            raise
        finally:
            self._remove(pod)

    def _sandbox(self, pod: cri.PodName, logs: str) -> cri.SandboxConfig:
        """It is on the node's network, since a network plugin would ask the API server about it."""
        labels = [cri.Entry(f"io.kubernetes.pod.{key}", text) for key, text in vars(pod).items()]
        # containerd needs a slice for systemd's driver, and takes one under the other too.
        parent = "system.slice" if self._config.name == "containerd" else ""
        context = cri.SecurityContext(cri.Namespaces(network=cri.NODES_NAMESPACE))
        return cri.SandboxConfig(pod, logs, labels, cri.LinuxSandbox(parent, context))

    def _flags_of(self, sandbox_id: str) -> frozenset[str] | None:
        """These options are the decoded ones that the shim got, and not the config's text."""
        try:
            status = self._call("PodSandboxStatus", cri.ById(sandbox_id, True), cri.Status)
            options = status.parsed("info")["runtimeOptions"] or {}
        except (Failure, KeyError, ValueError):
            return None
        return frozenset(flag for name, flag in _FLAG_OF_OPTION.items() if options.get(name))

    def _remove(self, pod: cri.PodName) -> None:
        """The engine keeps a failed one too, if its own cleaning up fails."""
        with suppress(Failure):  # the kubelet removes any sandbox that is not a pod's
            for sandbox in self._call("ListPodSandbox", cri.Request(), cri.Sandboxes).items:
                if sandbox.metadata == pod:
                    self._call("StopPodSandbox", cri.ById(sandbox.id), cri.Request)
                    self._call("RemovePodSandbox", cri.ById(sandbox.id), cri.Request)
                    for record in _records_of(sandbox.id):
                        record.unlink(missing_ok=True)

    def _call(self, method: str, request: BaseMessage, answer: type[_Message]) -> _Message:
        return self._service.call(f"{cri.RUNTIME}/{method}", request, answer)
