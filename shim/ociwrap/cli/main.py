"""Runs one of ociwrap's own commands. Only its module is imported."""

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`
import gc
import sys
from types import ModuleType

from ociwrap.base.call import variable
from ociwrap.base.errors import Failure, complain, out_of_memory, place_and_cause

RUN_BY_THE_CHART = ("agent", "admission")
COMMANDS = (
    *("spec", "policy", "gpu", "cdi", "inspect", "device", "tune"),
    *("install", "uninstall", "doctor", "status", "audit", "serve", "completion"),
    *RUN_BY_THE_CHART,
)
# In the agent's pod every other command runs on the node. These ask the API server, as the pod.
_STAY_IN_THE_POD = ("agent", "status")


def load_command(name: str) -> ModuleType:
    """Import a command's module, which has a parser() and a main()."""
    return __import__(f"ociwrap.cli.{name}_command", fromlist=["main"])


def run_command(arguments: list[str]) -> int:
    """Run a command and return its exit status. Flush its output, since the caller will not."""
    for number in (_signal.SIGPIPE, _signal.SIGINT):  # `| head` and Ctrl-C give no traceback
        _signal.signal(number, _signal.SIG_DFL)
    if (program := variable("OCIWRAP_NODE_PROGRAM")) and arguments[0] not in _STAY_IN_THE_POD:
        from ociwrap.fleet.node import become

        return become(program, arguments)
    command = load_command(arguments[0])
    # It is off for the runtime's verbs, but a command may judge a whole cluster or run for months.
    gc.freeze()
    gc.enable()
    try:
        status: int = command.main(arguments[1:])
        sys.stdout.flush()
    except Failure as failure:
        sys.stdout.flush()
        complain(str(failure))
        return 2
    except OSError as error:
        complain(f"cannot go on: {place_and_cause(error)}")
        return 2
    except MemoryError:
        complain(str(out_of_memory(f"running {arguments[0]}")))
        return 2
    return status
