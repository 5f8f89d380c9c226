"""What `exec` and `update` share: the container's settings, and handing over what was judged."""

from __future__ import annotations

import _stat
import posix

from ociwrap import files
from ociwrap.errors import Failure
from ociwrap.host import Host
from ociwrap.records import Records, decision_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.call import Call
    from ociwrap.spec.access import Json


class Running:
    """A container that exists. With a record, the current policy is not even read."""

    def __init__(self, call: Call) -> None:
        container_id = call.container_id()
        records = Records(call.flag("root"))
        self.record_stamp: str | None = records.stamp(container_id)
        record = records.read(container_id)
        if record is None or "outline" not in record:
            from ociwrap.verbs.unrecorded import reconstruct

            record, self.record_stamp = reconstruct(call, record), None
        self.record = record
        self.host = Host(record["bundle"], container_id, call.last_flags)
        self.outline: Json = record["outline"]
        self.decision = decision_of(record, call.verb)


def read_input(path: str) -> tuple[bytes, bool]:
    """Also returns whether the runtime can still read it: a pipe is empty afterwards."""
    try:
        if path == "-":
            return files.read_all(0), False
        if path.startswith(("/dev/", "/proc/self/fd/")) and not _stat.S_ISREG(
            posix.stat(path).st_mode
        ):
            return files.read_all(posix.open(path, posix.O_RDONLY | posix.O_NOCTTY)), False
        return files.read_file(path)[0], True
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}; name a JSON file") from None
