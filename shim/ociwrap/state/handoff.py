"""Private copies of an edited process or update. The engine's own file is never changed."""

import posix

from ociwrap.base import files
from ociwrap.base.call import launcher_pid, variable
from ociwrap.base.errors import Failure


def hand_off(data: bytes) -> str:
    """Write a private copy for the runtime to read, and return its path."""
    state = variable("OCIWRAP_STATE_DIR")
    if not state:
        raise Failure("there is no state directory to write to; set OCIWRAP_STATE_DIR")
    # Named after the launcher's pid, which the runtime takes over.
    path = f"{state}/handoff/{launcher_pid()}.{posix.urandom(6).hex()}.json"
    try:
        files.make_private_directory(state)
        files.make_private_directory(f"{state}/handoff")
        sweep_handoffs()
        files.write_atomically(path, data)
    except OSError as error:
        raise Failure(
            f"cannot write {error.filename or path}: {error.strerror}; "
            "the state directory must be private and have free space"
        ) from None
    return path


def sweep_handoffs() -> None:
    directory = f"{variable('OCIWRAP_STATE_DIR')}/handoff"
    for name in posix.listdir(directory):
        if not files.exists(f"/proc/{name.partition('.')[0]}"):
            files.remove(f"{directory}/{name}")
