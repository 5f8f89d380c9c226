"""`checkpoint` notes a container's settings beside its image, and `restore` says what differs.

The note is no more to be trusted than the image, so a restore is judged as the policy is now.
"""

from __future__ import annotations

import os

from ociwrap.base import files
from ociwrap.base.errors import Failure, place_and_cause, summarise
from ociwrap.base.lean import digest, dump_json, load_json
from ociwrap.state.records import Records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.base.call import Call, Reply
    from ociwrap.decision.case import Case
    from ociwrap.state.types import Record

_NOTE, _VERSION = "ociwrap-settings.json", 1
_KEPT = "its processes, mounts and namespaces come back as they were"


def note_checkpoint(call: Call, reply: Reply) -> None:
    path = _note_path(call)
    try:
        record = Records(call.flag("root")).read(call.container_id())
        if record and not _was_restored_otherwise(record):
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            note = {"version": _VERSION, "digests": _digests(record)}
            files.write_atomically(path, dump_json(note).encode())
        else:
            files.remove(path)  # an earlier checkpoint's
    except OSError as error:
        raise Failure(f"cannot note the settings for restore: {place_and_cause(error)}") from None
    reply.run("")  # the launcher finds the runtime itself, as it does for `kill`


def compare_with_checkpoint(call: Call, case: Case, record: Record) -> None:
    """Warn unless the container that is restored would get just what it had."""
    now = _digests(record)
    try:
        note = load_json(files.read_file(_note_path(call))[0].decode())
        then = {_VERSION: note["digests"]}[note["version"]]
        differing = [name for name in now if then.get(name, now[name]) != now[name]]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        message = f"the checkpoint does not say which policy it was made under, and {_KEPT}"
        case.warn("restore.unknown", "process", message)
        return
    if differing:
        names = summarise(differing, 12)
        message = (
            f"the checkpoint was made with other {names}; {_KEPT}, whatever the policy now says"
        )
        case.warn("restore.differs", "process", message)


def _was_restored_otherwise(record: Record) -> bool:
    """Whether its processes are from a checkpoint that its settings do not describe."""
    warnings = record["findings"]["warnings"]
    return any(warning["rule"] in ("restore.differs", "restore.unknown") for warning in warnings)


def _note_path(call: Call) -> str:
    return os.path.join(call.flag("image-path") or "checkpoint", _NOTE)


def _digests(record: Record) -> dict[str, str]:
    """Digests, since a setting may hold a secret. `device add` changes the device rules."""
    outline = record["outline"]
    values = dict(record["settings"])
    values |= {"device rules": outline["device_rules"], "limits": outline["resources"]}
    return {name: digest(dump_json(value).encode()) for name, value in values.items()}
