"""The DaemonSet's program. It compares its node with what should be, repairs it, and reports."""

import json
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from ociwrap.base.errors import Failure, complain, place_and_cause, summarise
from ociwrap.base.globs import matches_any
from ociwrap.fleet import api, metrics, node, readiness
from ociwrap.fleet.audit_feed import AuditFeed
from ociwrap.fleet.cri import Loaded
from ociwrap.fleet.engine_keeper import EngineKeeper
from ociwrap.fleet.errands import PolicyFacts
from ociwrap.fleet.events import Events, write_event
from ociwrap.fleet.options import Options, policy_name
from ociwrap.fleet.policy_keeper import PolicyKeeper
from ociwrap.fleet.program_keeper import ProgramKeeper
from ociwrap.fleet.reporter import Reporter
from ociwrap.fleet.running_pods import RunningPods, name_pods, name_refused
from ociwrap.fleet.status import STATE_OF_MODE, Lapse, Remark, Status
from ociwrap.fleet.store import Revision, Store
from ociwrap.install.changes import replace_link

_PASS_SECONDS = 3
_COUNT_SECONDS = 15
_REPORT_SECONDS = 10
# An engine that restarts is silent for a while, and starts nothing meanwhile.
_SILENCE_SECONDS = 30


class _EngineIsSilent(Exception):
    pass


class Agent:
    def __init__(self, options: Options, node_name: str) -> None:
        self._options, self._node_name = options, node_name
        self._client = api.connect()
        self._reporter = Reporter(self._client, node_name, options)
        self._store = store = Store.load(options.own_directory)
        self._program = ProgramKeeper(options, store)
        self._policy = PolicyKeeper(options, store)
        self._engine = EngineKeeper(options, store)
        self._pods = RunningPods(options, store, self._client.namespace)
        self._policy_facts: PolicyFacts = {}
        self._status: Status | None = None
        self._engine_answered = time.monotonic()
        self._next_count = 0.0
        self._unjudged, self._news = Remark(), Remark()

    def run(self) -> NoReturn:
        self._begin()
        events, server = Events(self._node_name), metrics.Server(self._options.metrics)
        api.in_background(partial(self._pass_on_audit_lines, events))
        write = partial(write_event, self._client)
        api.keep_doing("write an Event", lambda: time.sleep(0 if events.write_next(write) else 1))
        while True:
            self._look()
            if self._status:  # metrics from before the first look would be untrue
                server.keep()
            readiness.set_obstacle(self._obstacle())
            time.sleep(_PASS_SECONDS)

    def _begin(self) -> None:
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # a closed connection is no reason to end
        threading.excepthook = _end_process
        os.umask(0o022)
        readiness.set_obstacle("the agent is starting")
        self._reporter.start()

    def _look(self) -> None:
        try:
            status = self._reconcile()
        except _EngineIsSilent:
            return
        except Lapse as lapse:
            status = Status(lapse.state, str(lapse), keeps_class=self._keeps_class(lapse))
        except Failure as failure:  # of an errand
            self._program.doubt()
            status = Status("broken-program", f"the program fails: {failure}")
        except OSError as error:
            status = Status("broken-policy", f"cannot write {_on_node(error)}")
        try:
            self._store.save()
        except OSError as error:
            status = replace(status, message=f"{status.message}; cannot write {_on_node(error)}")
        self._report(status)
        metrics.REJECTED.set(bool(self._policy.rejection.text))
        metrics.CHECKED.set_to_current_time()

    def _reconcile(self) -> Status:
        """Repair what has drifted, and raise a Lapse unless the policy is then in force."""
        policy, engine, handler = self._policy, self._engine, self._options.handler
        policy.restore()
        self._program.keep()
        loaded, search_path = self._ask_engine(), engine.facts["search_path"]
        if engine.has_handler(loaded):
            policy.adopt(loaded.default == handler)
        policy.follow(search_path, partial(self._veto, loaded))
        self._policy_facts = facts = policy.facts(search_path)
        self._mark_own_pods(facts.get("runtime"))
        if "hash" in facts:
            self._store.note_hash(facts["hash"])
            self._count_unjudged(loaded, facts["exempt"])
            # Even with faults: it is better that containers are refused than that none is judged.
            engine.keep(loaded, self._wants_default, self._announce)
        if facts["faults"]:
            raise Lapse("broken-policy", summarise(facts["faults"], 3, "; "))
        whom = "every pod" if loaded.default == handler else f"pods of the class {handler}"
        parts = [f"the policy {facts['hash']} holds for {whom}, in the mode {facts['mode']}"]
        parts += filter(None, (policy.rejection.text, engine.trouble.text, self._unjudged.text))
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

    def _veto(self, loaded: Loaded, candidate: str, wanted: Revision) -> None:
        """Under the chart, keep back a revision that would refuse a pod which is admitted now."""
        options, active = self._options, self._store.revision
        is_rollback = active and wanted.number < active.number
        if not (options.revision and active) or is_rollback:
            return
        running, is_default = self._engine.running, loaded.default == options.handler
        covered = self._pods.covered(running, is_default or wanted.is_default)
        new = [one for one in covered if not matches_any(options.accept_refusals_in, one.namespace)]
        if refused := self._pods.refused(candidate, new):
            old = self._pods.covered(running, is_default or active.is_default)
            with suppress(Failure):  # then no pod is known to be refused already
                known = self._pods.refused(options.policy_file, old)
                refused = {pod: rule_ids for pod, rule_ids in refused.items() if pod not in known}
        if refused:
            remedy = "give them rules, or list their namespaces in acceptRefusalsIn"
            raise Failure(f"it would refuse running pods: {name_refused(refused)}; {remedy}")

    def _mark_own_pods(self, runtime: str | None) -> None:
        options = self._options
        mark = node.entry(f"{options.own_directory}/{options.mark(self._client.namespace)}")
        if not mark.is_symlink() or (runtime and mark.readlink() != Path(runtime)):
            replace_link(mark, Path(runtime or "/"))

    def _count_unjudged(self, loaded: Loaded, exempt: list[str]) -> None:
        if time.monotonic() < self._next_count:
            return
        is_default = self._wants_default or loaded.default == self._options.handler
        with suppress(Failure):  # the next pass will find the engine silent
            missed = self._pods.unjudged(
                self._pods.covered(self._engine.running, is_default), exempt
            )
            metrics.UNJUDGED.set(len(missed))
            told = f"running containers that were not judged: {len(missed)}, in {name_pods(missed)}"
            self._unjudged(f"{told}; delete those pods" if missed else None)
            self._next_count = time.monotonic() + _COUNT_SECONDS

    def _keeps_class(self, lapse: Lapse) -> bool:
        """A kubelet that starts fails every running pod whose node selector no longer matches."""
        is_ours = lapse.state == "restarting" and self._store.has_registered
        return is_ours and self._engine.facts["restarts_kubelet"]

    def _announce(self, lapse: Lapse) -> None:
        status = Status(lapse.state, str(lapse), keeps_class=self._keeps_class(lapse))
        self._report(status, _REPORT_SECONDS)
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
        wanted, active = self._options.revision, self._store.revision
        if wanted and (self._policy.rejection.text or not active or active.digest != wanted):
            return self._policy.rejection.text or "the ConfigMap has not been read yet"
        return self._await_report(status)

    def _await_report(self, status: Status | None) -> str | None:
        if not self._reporter.has_reported:
            self._reporter.report(status, _REPORT_SECONDS)
        return None if self._reporter.has_reported else "cannot label the node; see the agent's log"

    def _pass_on_audit_lines(self, events: Events) -> None:
        options, feed, decisions = (
            self._options,
            AuditFeed(self._options.own_directory),
            metrics.Decisions(),
        )
        # Other handlers write to the same log. With its file gone, ours takes a built-in.
        name = policy_name(options.handler)
        own = options.policy_file, "default" if name == "policy" else name
        logs: list[str] = []
        while True:
            facts = self._policy_facts
            logs = facts.get("logs", logs)
            for line in feed.new_lines(logs):
                if line.get("policy") in own:
                    sys.stdout.write(json.dumps(line | {"node": self._node_name}) + "\n")
                    sys.stdout.flush()
                    try:
                        decisions.count(line)
                        events.add(line, facts.get("exempt", []))
                    except (LookupError, TypeError, ValueError):  # the next agent would meet it too
                        metrics.LOST_LINES.inc()
            time.sleep(1)

    def uninstall(self) -> NoReturn:
        """Take the status and the handler away. Keep the files, which running containers call."""
        self._begin()
        self._store.restarts = 0
        self._reporter.report(None, _REPORT_SECONDS)
        while obstacle := self._remove_handler():
            self._news(obstacle)
            readiness.set_obstacle(obstacle)
            time.sleep(_PASS_SECONDS)
        shutil.rmtree(node.path(self._options.own_directory), ignore_errors=True)
        complain("uninstalled")
        while True:
            readiness.set_obstacle(self._await_report(None))
            time.sleep(_PASS_SECONDS)

    def _remove_handler(self) -> str | None:
        try:
            if not any(node.path(self._options.prefix).glob("*")):
                return None
            self._program.keep()
            return self._engine.remove(self._engine.running.loaded())
        except Failure as failure:
            return str(failure)


def _on_node(error: OSError) -> str:
    return place_and_cause(error).replace(str(node.ROOT), "")


def _end_process(crash: threading.ExceptHookArgs) -> None:
    """Without one of its threads the agent would say too little. The kubelet restarts it."""
    traceback.print_exception(crash.exc_value)
    os._exit(1)
