"""Keeps the handler in the engine's files, and in the engine that runs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ociwrap.base.errors import Failure, complain
from ociwrap.fleet import errands, metrics, node
from ociwrap.fleet.cri import Loaded, RunningEngine
from ociwrap.fleet.errands import EngineFacts
from ociwrap.fleet.options import Options, node_program
from ociwrap.fleet.status import Lapse, Remark
from ociwrap.fleet.store import Store
from ociwrap.install.program import is_ociwrap

_RETRY_SECONDS = 15
_LOOK_SECONDS = 600  # a new drop-in changes no file that is watched
_RESTART_SECONDS = 180
_STEADY_SECONDS = 600
_PAUSES = (0, 10, 30, 90, 300, 900, 3600)
_RESTARTED = "it was restarted a short while ago"


class EngineKeeper:
    def __init__(self, options: Options, store: Store) -> None:
        self._options, self._store = options, store
        self._facts: EngineFacts | None = None
        self._stamps: list[str] = []
        self._asked: object = None
        self._asked_at = 0.0
        self._was_right = False  # until then a change is asked for, and no repair
        self._tried: object = None
        self._last_restart = _RESTARTED
        self.trouble, self.delay = Remark(), Remark()

    @property
    def facts(self) -> EngineFacts:
        if not self._facts:
            self._ask({})
        if not self._facts:
            raise Lapse("no-engine", self.trouble.text or "")
        return self._facts

    @property
    def running(self) -> RunningEngine:
        return RunningEngine(self.facts["name"], self.facts["socket"])

    def forget(self) -> None:
        """Look for the engine again, unless that has just been done."""
        if time.monotonic() > self._asked_at + _RETRY_SECONDS:
            self._facts, self._asked = None, None

    def has_handler(self, loaded: Loaded) -> bool:
        handler = loaded.handlers.get(self._options.handler)
        return bool(handler and is_ociwrap(handler["program"]))

    def rival(self, loaded: Loaded) -> str | None:
        """Say so if another agent keeps its own handler the default. The two would never settle."""
        other = loaded.handlers.get(loaded.default)
        if loaded.default == self._options.handler or not (other and is_ociwrap(other["program"])):
            return None
        prefix = str(Path(other["program"]).parent.parent)
        theirs = Store.load(Options(loaded.default, prefix).own_directory).revision
        remedy = "only one release can have default: true"
        is_kept = theirs and theirs.is_default
        return f"the handler {loaded.default} stays the default; {remedy}" if is_kept else None

    def _ask(self, work: dict[str, bool], is_default: bool = False, about: object = None) -> None:
        """Run the errand, unless the files, the work and `about` are as they were the last time."""
        files, asked = self._facts["files"] if self._facts else [], (work, is_default, about)
        is_known = asked == self._asked and node.stamps(files) == self._stamps
        pause = _RETRY_SECONDS if self.trouble.text else _LOOK_SECONDS
        if is_known and time.monotonic() < self._asked_at + pause:
            return
        try:
            facts = errands.send(replace(self._options, default=is_default), "engine", None, **work)
        except Failure as failure:
            self.trouble(f"cannot keep the engine's config: {failure}")
        else:
            self.trouble(None)
            self._note_changes(facts)
            self._facts, files = facts, facts["files"]
        self._asked, self._asked_at, self._stamps = asked, time.monotonic(), node.stamps(files)

    def _note_changes(self, facts: EngineFacts) -> None:
        if not facts["has_changed"]:
            return
        complain(f"changed {facts['name']}'s config")
        for note in facts["notes"]:
            complain(f"note: {note}")
        metrics.REPAIRS.labels("engine").inc(self._was_right)

    def keep(self, loaded: Loaded, is_default: bool, announce: Callable[[Lapse], None]) -> None:
        """Raise a Lapse unless the engine runs with the handler. Announce a restart first."""
        store, name = self._store, self._options.handler
        work = {"adds": True, "removes": store.gives_up_default, "owns_name": store.has_registered}
        self._ask(work, is_default, loaded)
        facts, lapse = self.facts, self._lapse(loaded, is_default)
        store.gives_up_default &= bool(self.trouble.text)
        written = facts["handler"], facts["is_default"]
        running = loaded.handlers.get(name), loaded.default == name
        if running == written:
            self._tried = None
        # Where only a setting differs, one restart is all that is tried.
        is_current = written in (running, self._tried)
        if not lapse and (is_current or self.trouble.text):
            self.delay(None)
            store.has_registered = self._was_right = True
            if time.time() > store.restarted + _STEADY_SECONDS:
                store.restarts = 0
            return
        # With files that are not right, a restart would not help, and the engine might stay down.
        waiting = self.trouble.text or self._restart(lapse, announce)
        self._tried = None if waiting else written
        self.delay(
            None
            if lapse
            else f"{facts['name']} has yet to read its config: {waiting or 'restarting it'}"
        )
        if lapse and waiting:
            raise Lapse(lapse.state, f"{lapse}; {waiting}")
        if lapse:
            raise Lapse("restarting", f"{lapse}; restarting it")

    def _lapse(self, loaded: Loaded, is_default: bool) -> Lapse | None:
        engine, name = self.facts["name"], self._options.handler
        if not (handler := loaded.handlers.get(name)):
            return Lapse("no-handler", f"{engine} has no handler {name}")
        program, prefix = Path(handler["program"] or "runc"), self._options.prefix
        is_ours = program.is_absolute() and node.path(program) == node.path(f"{prefix}/bin/ociwrap")
        if not is_ours or program.name != Path(node_program(prefix, name)).name:
            return Lapse("no-handler", f"{engine}'s handler {name} runs {program}")
        if is_default and loaded.default != name:
            return Lapse("not-default", f"{engine}'s default handler is {loaded.default}")
        return None

    def remove(self, loaded: Loaded) -> str | None:
        """Take the handler out. Say what is still to happen, if anything."""
        self._ask({"removes": True}, about=loaded)
        if self.trouble.text or not self.has_handler(loaded):
            return self.trouble.text
        return self._restart(None, lambda _: None) or "restarted the engine"

    def _restart(self, lapse: Lapse | None, announce: Callable[[Lapse], None]) -> str | None:
        """Restart the engine, or say why that has not been done."""
        store, command = self._store, self.facts["restart"]
        due = store.restarted + _PAUSES[min(store.restarts, len(_PAUSES) - 1)]
        if store.restarted <= time.time() < due:
            when = time.strftime("%H:%M:%S UTC", time.gmtime(due))
            return f"{self._last_restart}, so the next restart is at {when}"
        if lapse:
            announce(Lapse("restarting", f"{lapse}; restarting it"))
        # Noted on the node first: the restart may take this pod with it.
        store.restarts, store.restarted = store.restarts + 1, time.time()
        with suppress(OSError):  # a full disk is no reason to leave the node unguarded
            store.save()
        complain(f"running: {command}")
        metrics.RESTARTS.inc()
        try:
            node.run(["/bin/sh", "-c", command], _RESTART_SECONDS)
        except Failure as failure:
            self._last_restart = f"'{command}' failed: {failure}"
            return self._last_restart
        self._last_restart = _RESTARTED
        return None
