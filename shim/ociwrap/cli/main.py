"""Runs one of ociwrap's own commands. Only its module is imported."""

import importlib
import signal
import sys

from ociwrap.cli.terminal import complain
from ociwrap.errors import Failure


def run_command(arguments: list[str]) -> int:
    for number in (signal.SIGPIPE, signal.SIGINT):  # `| head` and Ctrl-C end it without a traceback
        signal.signal(number, signal.SIG_DFL)
    name = "spec_check" if arguments[0] == "spec" else f"{arguments[0]}_command"
    parser = importlib.import_module(f"ociwrap.cli.{name}").parser()
    options = parser.parse_intermixed_args(arguments[1:])
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except Failure as failure:
        complain(str(failure))
        return 2
    except OSError as error:
        complain(f"cannot go on: {error.strerror}")
        return 2
    return status
