"""A record for each container pins its runtime and settings. docs/architecture.md has the format.

ociwrap has become the runtime by the time a container is made or deleted, so it never sees the
result. Instead a record is dead once its maker has exited and the runtime has no state for it.
"""

from __future__ import annotations

import posix
import time

from ociwrap import files
from ociwrap.call import variable
from ociwrap.decision import Decision
from ociwrap.errors import Failure
from ociwrap.lean import absolute_path, dump_json, json_at
from ociwrap.policy.select import Subject
from ociwrap.spec.access import deep_copy, items, lookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypedDict

    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

    class Record(TypedDict):
        runtime: str
        bundle: str
        maker: str
        policy: str
        settings: Settings
        # The earliest records lack the rest.
        policy_hash: str
        matched_rules: list[str]
        outline: Json
        told: list[str]
        findings: Json


_HEADER = "ociwrap-record 1"
_MOST_FINDINGS = 200
_INHERITED = ("user", "capabilities", "rlimits", "noNewPrivileges")
# Each create looks at this many records, so that its cost does not grow with the node.
_SWEEP_SIZE = 8
# A younger record is left alone, unless the launcher has backdated it on `delete`.
_SWEEP_AFTER_SECONDS = 60


def outline(decision: Decision) -> Json:
    """What `exec` needs of a config as it was given. It holds no environment."""
    spec = decision.spec
    process, linux = spec.get("process") or {}, spec.get("linux") or {}
    user_namespace = [entry for entry in items(spec, "linux.namespaces") if entry["type"] == "user"]
    mappings = {key: linux[key] for key in ("uidMappings", "gidMappings") if key in linux}
    return deep_copy(
        {
            "annotations": decision.subject.annotations,
            "process": {key: process[key] for key in _INHERITED if process.get(key) is not None},
            "linux": {"namespaces": user_namespace, **mappings},
            "swap": lookup(spec, "linux.resources.memory.swap"),
        }
    )


def describe(
    runtime: str, bundle: str, decision: Decision, as_given: Json, told: list[str]
) -> Record:
    resources = lookup(decision.spec, "linux.resources") or {}
    memory = resources.get("memory") or {}
    has_added_swap = not as_given["swap"] and (memory.get("swap") or 0) > 0
    return {
        "runtime": runtime,
        "bundle": bundle,
        "maker": process_identity(posix.getppid()),
        "policy": decision.policy,
        "policy_hash": decision.policy_hash,
        "matched_rules": decision.matched_rules,
        "outline": as_given
        | {
            "cpu": resources.get("cpu"),
            "device_rules": resources.get("devices"),
            "added_swap": [memory["limit"], memory["swap"]] if has_added_swap else None,
            "carried": decision.carried_to_exec,
            "resources": {key: part for key, part in resources.items() if key != "devices"},
            "hostname": decision.spec.get("hostname"),
            "hooks": decision.hooks,
            "has_device_files": decision.plan is not None,
        },
        "told": told,
        "findings": {
            kind: [finding.as_json() for finding in found[:_MOST_FINDINGS]]
            for kind, found in (("edits", decision.edits), ("warnings", decision.warnings))
        },
        "settings": decision.settings,  # last, for read() to leave out
    }


def decision_of(record: Record, verb: str) -> Decision:
    """For a later call about the container: its settings, and no findings yet."""
    made_with, settings = record["outline"], record["settings"]
    subject = Subject.of(made_with, settings["kubernetes"])
    spec = {"linux": made_with["linux"]}
    decision = Decision(spec, record["policy"], record["policy_hash"], settings, subject)
    decision.verb, decision.made_with = verb, made_with
    decision.matched_rules = record["matched_rules"]
    return decision


class _RecordedSettings(dict[str, object]):
    def __missing__(self, key: str) -> object:
        """A key that is newer than the record has its default."""
        from ociwrap.policy.loader import load_policy

        defaults: Any = load_policy("default").compile()["settings"]
        self.update(defaults | self)
        return defaults[key]


class Records:
    """The records of one --root."""

    def __init__(self, root: str) -> None:
        self._directory = variable("OCIWRAP_RECORDS")
        self._lock_fd: int | None = None
        if root:
            self.roots = [absolute_path(root)]
        else:
            bases = filter(None, ("/run", variable("XDG_RUNTIME_DIR")))
            self.roots = [f"{base}/{name}" for base in bases for name in ("runc", "crun")]

    def add(self, container_id: str, record: Record, foreground: bool) -> None:
        if not self._directory:
            return
        try:
            self.lock()
            if self._is_live(container_id):
                raise Failure(
                    f"container {container_id} already exists; delete it or choose another id"
                )
            self._sweep()
            self._write(container_id, record)
            if foreground:  # no `delete` will come to backdate it
                posix.utime(self._path(container_id), (0, 0))
        except OSError as error:
            raise self._failure(error) from None
        finally:
            if self._lock_fd is not None:
                posix.close(self._lock_fd)
                self._lock_fd = None

    def live_and_locked(self) -> dict[str, Record]:
        """No other record is added until add(), so two containers cannot both take the last GPU."""
        if not self._directory:
            return {}
        try:
            self.lock()
            names = filter(self._is_live, posix.listdir(self._directory))
            return {name: record for name in names if (record := self.read(name))}
        except OSError as error:
            raise self._failure(error) from None

    def replace(self, container_id: str, record: Record) -> None:
        """The caller holds the lock."""
        self._write(container_id, record)

    def lock(self) -> None:
        """Until add() ends, or the process does."""
        if self._lock_fd is None:
            files.make_private_directory(variable("OCIWRAP_STATE_DIR") or "")
            files.make_private_directory(self._directory or "")
            flags = posix.O_RDWR | posix.O_CREAT
            self._lock_fd = posix.open(f"{self._directory}.lock", flags, 0o600)
            posix.lockf(self._lock_fd, posix.F_LOCK, 0)

    def _failure(self, error: OSError) -> Failure:
        return Failure(
            f"cannot record the container in {error.filename or self._directory}: "
            f"{error.strerror}; the state directory must be private and have free space"
        )

    def _path(self, container_id: str) -> str:
        return f"{self._directory}/{container_id}"

    def stamp(self, container_id: str) -> str:
        return files.stamp_of(self._path(container_id))

    def _write(self, container_id: str, record: Record) -> None:
        text = f"{_HEADER}\n{record['runtime']}\n{dump_json(record)}\n"
        files.write_atomically(self._path(container_id), text.encode(errors="surrogateescape"))

    def read(self, container_id: str, brief: bool = False) -> Record | None:
        """A brief one may lack its settings, which are most of it."""
        if not self._directory:
            return None
        try:
            header, _, body = files.read_private(self._path(container_id)).split(b"\n", 2)
            if brief:
                body = body[: body.rindex(b',"settings":{"mode":')] + b',"settings":{}}'
            fields = json_at(body.decode())
            record: Record = fields | {"settings": _RecordedSettings(fields["settings"])}
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return record if header == _HEADER.encode() else None

    def _is_live(self, container_id: str) -> bool:
        if not files.exists(self._path(container_id)):
            return False
        if any(files.exists(f"{root}/{container_id}") for root in self.roots):
            return True
        record = self.read(container_id)
        maker = record["maker"] if record else ""
        return bool(maker) and process_identity(int(maker.split()[0])) == maker

    def _sweep(self) -> None:
        if files.exists(f"{variable('OCIWRAP_STATE_DIR')}/handoff"):
            from ociwrap.verbs.handoff import sweep_handoffs

            sweep_handoffs()
        names = posix.listdir(self._directory)
        start = int.from_bytes(posix.urandom(4)) % (len(names) or 1)
        for name in (names[start:] + names[:start])[:_SWEEP_SIZE]:
            age = time.time() - posix.lstat(self._path(name)).st_mtime
            if age > _SWEEP_AFTER_SECONDS and not self._is_live(name):
                files.remove(self._path(name))
                files.remove(f"{self._directory}.admitted/{name}")


def process_identity(pid: int) -> str:
    """The pid with its start time, which tells it from a later process; empty once it exits."""
    try:
        fields = files.read_file(f"/proc/{pid}/stat")[0].rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if fields[0] == b"Z" else f"{pid} {fields[19].decode()}"
