"""Finds running containers in the runtime's own state, which costs no process for each."""

from __future__ import annotations

import posix

from ociwrap import files
from ociwrap.bundle import Bundle
from ociwrap.call import variable
from ociwrap.cgroups import ROOT
from ociwrap.decision import Decision
from ociwrap.errors import Failure, shorten, summarise
from ociwrap.judge import read_config
from ociwrap.lean import json_at
from ociwrap.live.cgroup import Cgroup
from ociwrap.policy.current import cached_policy, choose_policy
from ociwrap.policy.select import Subject, select_settings
from ociwrap.records import Records, describe, outline, process_identity
from ociwrap.runtime import find_runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ociwrap.policy.keys import Policy
    from ociwrap.records import Record

_V1_CONTROLLERS = ("blkio", "cpu", "cpuset", "devices", "freezer", "memory", "pids")


class NotRunning(Failure):
    pass


class Node:
    """The containers of one --root."""

    def __init__(self) -> None:
        self.records = Records(variable("OCIWRAP_ROOT") or "")
        self._policies: dict[str, Policy] = {}
        self._states: dict[str, str] = {}
        for root in self.records.roots:
            try:
                self._states |= {name: f"{root}/{name}" for name in posix.listdir(root)}
            except FileNotFoundError:
                pass
            except OSError as error:
                raise Failure(f"cannot read {root}: {error.strerror}; run this as root") from None

    def find(self, given: str) -> Container:
        """By its id, or by a start that only its id has."""
        names = (
            [given]
            if given in self._states
            else [n for n in self._states if given and n.startswith(given)]
        )
        if len(names) > 1:
            raise Failure(
                f'"{given}" starts the ids {summarise(sorted(names), 3)}; give more of it'
            )
        if not names:
            raise Failure(
                f'no container "{shorten(given)}" in {" or ".join(self.records.roots)}; for pods, '
                "pass --root /run/containerd/runc/k8s.io"
            )
        return Container(self, names[0], self._states[names[0]])

    def running(self) -> list[Container]:
        found = []
        for name, directory in sorted(self._states.items()):
            try:
                found.append(Container(self, name, directory))
            except NotRunning:
                pass
        return found

    def policy(self, made_under: str | None) -> Policy:
        """The one that is named, or else the container's own, as its files are now."""
        name = made_under if made_under and not variable("OCIWRAP_POLICY") else choose_policy()[0]
        if name not in self._policies:
            self._policies[name] = cached_policy(name)
        return self._policies[name]


class Container:
    def __init__(self, node: Node, container_id: str, state_directory: str) -> None:
        self.node = node
        self.id = container_id
        self.record = node.records.read(container_id, brief=True)
        try:
            started = self._read_state(state_directory)
        except (FileNotFoundError, NotADirectoryError):
            raise NotRunning(f"{state_directory} has no state of runc's or crun's") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Failure(
                f"cannot read the runtime's state in {state_directory}: {error}"
            ) from None
        if process_identity(self.pid) != f"{self.pid} {started}":
            raise NotRunning(f"container {container_id} is not running")
        self._started = started

    def _read_state(self, directory: str) -> object:
        if files.exists(f"{directory}/state.json"):
            # runc's. Most of it is the config, which lies between these members and is skipped.
            text = files.read_file(f"{directory}/state.json")[0].decode()

            def member(name: str, find: Callable[[str], int]) -> Any:
                return json_at(text, find(f'"{name}":') + len(name) + 3)

            self.pid: int = member("init_process_pid", text.index)
            labels = [] if self.record else json_at(text)["config"]["labels"]
            self.bundle: str = (
                self.record["bundle"] if self.record else labels[-1].removeprefix("bundle=")
            )
            self.cgroup = Cgroup(member("cgroup_paths", text.rindex) or {})
            return member("init_process_start", text.index)
        state = json_at(files.read_file(f"{directory}/status")[0].decode().strip())
        self.pid, self.bundle = state["pid"], state["bundle"]
        path = "/" + (state.get("cgroup-path") or "").strip("/")
        paths = {name: f"{ROOT}/{name}{path}" for name in _V1_CONTROLLERS} | {"": ROOT + path}
        self.cgroup = Cgroup(paths if path != "/" else {})
        return state["process-start-time"]

    @property
    def is_paused(self) -> bool:
        if self.cgroup.is_v2:
            return "frozen 1" in (self.cgroup.read("cgroup.events") or "")
        return self.cgroup.read("freezer.state") == "FROZEN"

    def open(self, name: str, flags: int = posix.O_RDONLY) -> int:
        """Below /proc/PID. It is checked afterwards that the pid was still the container's."""
        fd = posix.open(f"/proc/{self.pid}/{name}", flags)
        if process_identity(self.pid) != f"{self.pid} {self._started}":
            raise NotRunning(f"container {self.id} has stopped")
        return fd

    def shares_with_host(self, namespace: str) -> bool:
        return posix.readlink(f"/proc/{self.pid}/ns/{namespace}") == posix.readlink(
            f"/proc/self/ns/{namespace}"
        )

    def new_decision(self, verb: str) -> Decision:
        """With the settings that the policy has for this container now, and an empty spec."""
        policy = self.node.policy(self.record["policy"] if self.record else None)
        conditions = (name for rule in policy["rules"] for name in rule["match"] | rule["unless"])
        if self.record and "outline" in self.record and not any("." in name for name in conditions):
            subject = Subject.of(self.record["outline"], policy["settings"]["kubernetes"])
        else:
            bundle = Bundle(self.bundle)
            subject = read_config(bundle.original, bundle.config_path, policy, True).subject
        settings, matched_rules = select_settings(policy, subject)
        decision = Decision({}, policy["name"], policy["hash"], settings, subject)
        decision.verb, decision.matched_rules = verb, matched_rules
        return decision

    def full_record(self) -> Record:
        """Made from the bundle where there is no record, or one with too little in it."""
        self.record = self.node.records.read(self.id)
        if self.record and "resources" in self.record.get("outline", ()):
            return self.record
        policy, bundle = (
            self.node.policy(self.record and self.record["policy"]),
            Bundle(self.bundle),
        )
        decision = read_config(bundle.current, bundle.config_path, policy, True)
        runtime = self.record["runtime"] if self.record else find_runtime(policy)
        record = describe(runtime, self.bundle, decision, outline(decision), [])
        if self.record:
            record["settings"] = self.record["settings"]
        record["maker"] = ""
        return record
