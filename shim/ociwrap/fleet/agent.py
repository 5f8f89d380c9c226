"""The DaemonSet's program. It compares its node with what should be, repairs it, and reports."""

import os
import signal
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from ociwrap.base.errors import Failure, summarise
from ociwrap.fleet import api, metrics, node, readiness
from ociwrap.fleet.cri import Loaded
from ociwrap.fleet.engine_keeper import EngineKeeper
from ociwrap.fleet.options import Options
from ociwrap.fleet.policy_keeper import PolicyKeeper
from ociwrap.fleet.program_keeper import ProgramKeeper
from ociwrap.fleet.relay import Relay
from ociwrap.fleet.reporter import REPORT_SECONDS, Reporter
from ociwrap.fleet.running_pods import RunningPods
from ociwrap.fleet.serving import keep_serving
from ociwrap.fleet.status import STATE_OF_MODE, Lapse, Remark, Status
from ociwrap.fleet.store import Store
from ociwrap.install.changes import replace_link

_PASS_SECONDS = 3
# An engine that restarts is silent for a while, and starts nothing meanwhile.
_SILENCE_SECONDS = 30


class _EngineIsSilent(Exception):
    pass


class Agent:
    def __init__(self, options: Options, node_name: str, names_namespaces: bool) -> None:
        self._options = options
        self._client = api.connect()
        self._reporter = Reporter(self._client, node_name, options)
        self._store = store = Store.load(options.own_directory)
        self._program = ProgramKeeper(options, store)
        self._policy = PolicyKeeper(options, store)
        self._engine = EngineKeeper(options, store)
        self._pods = RunningPods(options, store, self._client.namespace)
        self._relay = Relay(options, node_name, names_namespaces)
        self._status: Status | None = None
        self._engine_answered = time.monotonic()
        self._rival, self._news = Remark(), Remark()

    def run(self) -> NoReturn:
        self._reporter.start()
        self._relay.start(self._client)
        signal.signal(signal.SIGTERM, self._take_leave)
        if self._options.serve:
            keep_serving(f"{self._options.prefix}/bin/ociwrap")
        server = metrics.Server(self._options.metrics)
        while True:
            self._look()
            if self._status:  # metrics from before the first look would be untrue
                server.keep()
            readiness.set_obstacle(self._obstacle())
            time.sleep(_PASS_SECONDS)

    def _take_leave(self, *_: object) -> NoReturn:
        """No other agent may follow, and then nothing would keep the status true."""
        if (last := self._status) and last.is_in_force:
            message = f"the agent has stopped; it last said {last.state}"
            self._reporter.report(Status("no-agent", message, last.policy_hash), REPORT_SECONDS)
        os._exit(0)

    def _look(self) -> None:
        try:
            status = self._reconcile()
        except _EngineIsSilent:
            return
        except Lapse as lapse:
            status = self._status_of(lapse)
        except Failure as failure:  # of an errand
            self._program.doubt()
            status = Status("broken-program", f"the program fails: {failure}")
        except OSError as error:
            status = Status("broken-policy", f"cannot write {node.describe(error)}")
        try:
            self._store.save()
        except OSError as error:
            status = replace(
                status, message=f"{status.message}; cannot write {node.describe(error)}"
            )
        self._report(status)
        metrics.REJECTED.set(bool(self._policy.rejection.text))
        metrics.CHECKED.set_to_current_time()

    def _reconcile(self) -> Status:
        """Repair what has drifted, and raise a Lapse unless the policy is then in force."""
        policy, engine, pods = self._policy, self._engine, self._pods
        handler = self._options.handler
        policy.restore()
        self._program.keep()
        loaded, search_path = self._ask_engine(), engine.facts["search_path"]
        is_default = loaded.default == handler
        if engine.has_handler(loaded):
            policy.adopt(is_default)
        policy.follow(search_path, partial(pods.veto, engine.running, loaded), self._program)
        facts = policy.facts(search_path)
        self._mark_own_pods(facts.get("runtime"))
        if "hash" in facts:
            self._relay.exempt, self._relay.logs = facts["exempt"], facts["logs"]
            self._store.note_hash(facts["hash"])
            pods.count_unjudged(engine.running, is_default or self._wants_default, facts["exempt"])
            self._rival(engine.rival(loaded) if self._wants_default else None)
            # Even with faults: it is better that containers are refused than that none is judged.
            engine.keep(loaded, self._wants_default and not self._rival.text, self._announce)
        if facts["faults"]:
            raise Lapse("broken-policy", summarise(facts["faults"], 3, "; "))
        whom = "every pod" if is_default else f"pods of the class {handler}"
        parts = [f"the policy {facts['hash']} holds for {whom}, in the mode {facts['mode']}"]
        remarks = policy.rejection, self._rival, engine.trouble, engine.delay, pods.unjudged
        parts += (remark.text for remark in remarks if remark.text)
        parts += (f"a new node would not take it: {line}" for line in facts.get("useless", [])[:1])
        return Status(STATE_OF_MODE[facts["mode"]], "; ".join(parts), facts["hash"])

    @property
    def _wants_default(self) -> bool:
        return bool(self._store.revision and self._store.revision.is_default)

    def _ask_engine(self) -> Loaded:
        running = self._engine.running
        try:
            loaded = running.loaded()
        except Failure as failure:
            if time.monotonic() < self._engine_answered + _SILENCE_SECONDS:
                raise _EngineIsSilent from None
            self._engine.forget()  # it may be another one now
            raise Lapse("no-engine", str(failure)) from None
        self._engine_answered = time.monotonic()
        return loaded

    def _mark_own_pods(self, runtime: str | None) -> None:
        mark = node.entry(f"{self._options.own_directory}/{self._client.namespace}")
        if not mark.is_symlink() or (runtime and mark.readlink() != Path(runtime)):
            replace_link(mark, Path(runtime or "/"))
            for other in mark.parent.iterdir():  # the namespace of an earlier install
                if other.is_symlink() and other != mark:
                    other.unlink()

    def _status_of(self, lapse: Lapse) -> Status:
        """The kubelet may restart with the engine, and then fails each pod whose label is gone."""
        keeps_class = lapse.state == "restarting" and self._store.has_registered
        return Status(lapse.state, str(lapse), keeps_class=keeps_class)

    def _announce(self, lapse: Lapse) -> None:
        self._report(self._status_of(lapse), REPORT_SECONDS)
        self._engine_answered = time.monotonic()

    def _report(self, status: Status, seconds: float = 0) -> None:
        if status != self._status:
            metrics.show(status)
            self._news(f"{status.state}: {status.message}")
            self._status = status
        self._reporter.report(status, seconds)

    def _obstacle(self) -> str | None:
        status = self._status
        if not (status and status.is_in_force):
            return status.message if status else "the engine does not answer"
        if self._program.candidate or not self._policy.has_own_revision:
            return self._policy.rejection.text or "the ConfigMap has not been read yet"
        return self._rival.text or self._engine.delay.text or self._reporter.obstacle()
