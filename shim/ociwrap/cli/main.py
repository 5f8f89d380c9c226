"""Runs one of ociwrap's own commands. Only its module is imported."""

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`
import sys

from ociwrap.cli.terminal import complain
from ociwrap.errors import Failure


def run_command(arguments: list[str]) -> int:
    """Leaves nothing in a buffer, since the caller exits at once."""
    for number in (_signal.SIGPIPE, _signal.SIGINT):  # `| head` and Ctrl-C give no traceback
        _signal.signal(number, _signal.SIG_DFL)
    name = "spec_check" if arguments[0] == "spec" else f"{arguments[0]}_command"
    command = __import__(f"ociwrap.cli.{name}", fromlist=["main"])
    try:
        status: int = command.main(arguments[1:])
        sys.stdout.flush()
    except Failure as failure:
        sys.stdout.flush()
        complain(str(failure))
        return 2
    except OSError as error:
        complain(f"cannot go on: {error.strerror}")
        return 2
    return status
