"""Keeps the last good policy on the node, and takes the ConfigMap's once that proves good too."""

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ociwrap.base import files
from ociwrap.base.errors import Failure, complain, summarise
from ociwrap.fleet import errands, metrics, node
from ociwrap.fleet.errands import PolicyFacts
from ociwrap.fleet.manifests import MOUNTED_POLICY
from ociwrap.fleet.options import Options
from ociwrap.fleet.program_keeper import ProgramKeeper
from ociwrap.fleet.status import Lapse, Remark
from ociwrap.fleet.store import POLICY, Revision, Store
from ociwrap.policy.current import LARGEST_POLICY

_RELEASE = "helm-release"  # in the chart's ConfigMap: the release's number, and the digest
_RETRY_SECONDS = 20
_LOOK_SECONDS = 600
# Gets the candidate's file and revision, and its program if that is new too. It raises a Failure
# if they are not to be activated.
Veto = Callable[[str, Revision, str | None], None]


class PolicyKeeper:
    def __init__(self, options: Options, store: Store) -> None:
        self._options, self._store = options, store
        self._facts: PolicyFacts = {}
        self._seen: object = None
        self._next_look = 0.0
        self._rejected: Revision | None = None
        self._next_try = 0.0
        self.rejection = Remark()

    def _place_of(self, name: str) -> str:
        options = self._options
        return options.policy_file if name == POLICY else f"{options.files_directory}/{name}"

    def _put(self, revision: Revision) -> list[str]:
        """Write what differs, the policy last, since it names the rest. Return those places."""
        names = sorted(revision.files, key=lambda name: name == POLICY)
        differing = [n for n in names if not node.holds(self._place_of(n), revision.files[n])]
        for name in differing:
            node.write(self._place_of(name), revision.files[name])
        return list(map(self._place_of, differing))

    def restore(self) -> None:
        if self._store.revision and (places := self._put(self._store.revision)):
            complain(f"repaired {', '.join(places)}")
            metrics.REPAIRS.labels("policy").inc()

    def adopt(self, is_default: bool) -> None:
        """Take the policy that a working handler has as the last good one, if none is stored."""
        if not self._store.revision:
            with suppress(OSError):
                text, _ = files.read_file(str(node.path(self._options.policy_file)), LARGEST_POLICY)
                self._store.revision = Revision({POLICY: text}, is_default)

    def follow(self, search_path: str, veto: Veto, program: ProgramKeeper | None = None) -> None:
        """Activate the ConfigMap's revision, if it is this pod's to activate, new and good.

        A new program goes with it, since either may refuse pods that run without the other.
        """
        candidate = program.candidate if program else None
        (wanted, remark), active = self._wanted(), self._store.revision
        if wanted is None:
            self.rejection(remark or self.rejection.text)
            return
        if wanted == active and not candidate:
            self._store.revision = wanted  # for its number
            self.rejection(remark)
        elif wanted != self._rejected or time.monotonic() > self._next_try:
            try:
                self._try_out(wanted, candidate, search_path, veto)
            except Failure as failure:
                self._rejected, self._next_try = wanted, time.monotonic() + _RETRY_SECONDS
                what = "release" if candidate else "policy"
                self.rejection(f"the new {what} is not activated: {failure}")
            else:
                if program and candidate:  # first, since the policy may have its new keys
                    program.switch()
                self._activate(wanted)

    @property
    def has_own_revision(self) -> bool:
        """Whether the node has what the chart gave this pod to activate, if it gave it anything."""
        options, active = self._options, self._store.revision
        found = active and (active.digest, active.is_default)
        return not options.revision or found == (options.revision, options.default)

    def _wanted(self) -> tuple[Revision | None, str | None]:
        """Return the revision that this pod is to have, and what is wrong with the ConfigMap."""
        options, active = self._options, self._store.revision
        try:
            directory = Path(MOUNTED_POLICY, "..data").resolve()  # the kubelet switches this link
            contents = {path.name: path.read_bytes() for path in directory.iterdir()}
        except OSError:  # it has just done so
            return None, None
        number, _, digest = contents.pop(_RELEASE, b"").partition(b" ")
        found = Revision(contents, options.default, int(number) if number.isdigit() else 0)
        if POLICY not in contents:
            return None, f"the ConfigMap has no {POLICY}; put it back"
        if options.revision in (None, found.digest):
            return found, None
        is_edited = digest != found.digest.encode()
        edited = "the ConfigMap was edited by hand, which is ignored; use 'helm upgrade'"
        if active and active.digest == options.revision:  # as until a rollout reaches this pod
            return replace(active, is_default=options.default), edited if is_edited else None
        return None, edited if is_edited else "the ConfigMap does not hold this pod's revision yet"

    def _try_out(self, wanted: Revision, program: str | None, search_path: str, veto: Veto) -> None:
        """Check a copy on the node, which names copies of the policy's files."""
        policy, own = self._options.policy_file, f"{self._options.files_directory}/"
        staged_policy, staged = (f"{p.parent}/.{p.name}.new" for p in map(Path, (policy, own)))
        staged += "/"
        relative = rf"""(extends\s*=\s*["'])(\./)?{Path(own).name}/"""
        try:
            for name, data in wanted.files.items():
                if name.endswith(".toml"):
                    data = data.replace(own.encode(), staged.encode())
                if name == POLICY:
                    data = re.sub(relative.encode(), rf"\1{staged}".encode(), data)
                node.write(staged_policy if name == POLICY else staged + name, data)
            facts = self._check(staged_policy, search_path, staged, program)
            if facts.get("useless") and self._is_new(wanted):
                raise Failure(summarise(facts["useless"], 3, "; "))
            if facts["faults"]:
                faults = summarise(facts["faults"], 3, "; ")
                hint = " (the chart's value files, or keys of the ConfigMap, fill that directory)"
                raise Failure(faults + hint * (staged in faults))
            if any(os.path.normpath(source).startswith(own) for source in facts["sources"]):
                raise Failure(f"it extends a file of its own; give the whole path, from {own}")
            veto(staged_policy, wanted, program)
        except Failure as failure:
            raise Failure(
                str(failure).replace(staged_policy, policy).replace(staged, own)
            ) from None
        finally:
            node.entry(staged_policy).unlink(missing_ok=True)
            shutil.rmtree(node.entry(staged), ignore_errors=True)

    def _is_new(self, wanted: Revision) -> bool:
        active = self._store.revision
        return not active or (wanted.files != active.files and wanted.number >= active.number)

    def _activate(self, wanted: Revision) -> None:
        store, earlier = self._store, self._store.revision
        # Only the chart says all that it wants. Its default is never one that was set otherwise.
        if earlier and earlier.number and wanted.number and earlier.is_default > wanted.is_default:
            store.gives_up_default = True
        store.revision = wanted
        store.save()  # first, so that the next agent would finish this, and not undo it
        self._put(wanted)
        for name in earlier.files.keys() - wanted.files.keys() if earlier else ():
            node.entry(self._place_of(name)).unlink(missing_ok=True)
        self.rejection(None)
        self._seen = None  # another program may give the same files another hash
        complain("activated the policy")

    def _check(
        self, path: str, search_path: str, own_files: str, program: str | None = None
    ) -> PolicyFacts:
        more = {"path": path, "search_path": search_path, "own_files": own_files}
        facts: PolicyFacts = errands.send(self._options, "policy", program, **more)
        return facts

    def facts(self, search_path: str) -> PolicyFacts:
        """Describe the active policy. It is checked again when something that it names changes."""
        if not self._store.revision:
            raise Lapse("no-policy", self.rejection.text or "the ConfigMap cannot be read")
        if self._look() != self._seen or time.monotonic() > self._next_look:
            options = self._options
            self._facts = self._check(options.policy_file, search_path, options.files_directory)
            pause = _RETRY_SECONDS if self._facts["faults"] else _LOOK_SECONDS
            self._seen, self._next_look = self._look(), time.monotonic() + pause
        return self._facts

    def _look(self) -> object:
        facts = self._facts
        read = self._options.policy_file, *facts.get("sources", ()), *facts.get("reads", ())
        return node.stamps(read), [node.path(path).exists() for path in facts.get("needs", ())]
