"""The arguments of ociwrap's own commands."""

import argparse
import signal
import sys

from ociwrap.cli import gpu_command, policy_command, spec_check
from ociwrap.cli.terminal import complain
from ociwrap.errors import Failure

_POLICY_HELP = "a policy file, or default, knative, nvidia or passthrough"


def run_command(arguments: list[str]) -> int:
    for number in (signal.SIGPIPE, signal.SIGINT):  # `| head` and Ctrl-C end it without a traceback
        signal.signal(number, signal.SIG_DFL)
    parser = {"spec": _spec_parser, "policy": _policy_parser, "gpu": _gpu_parser}[arguments[0]]()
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


def _spec_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ociwrap spec",
        description="Say what the policy would do to each bundle. Nothing is changed.",
        epilog="Exit status: 0 all admitted, 1 some refused, 2 some could not be judged.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--check", action="store_true", help="without it, 'spec' is runc's command")
    add("-check", action="store_true", help=argparse.SUPPRESS)
    add("paths", nargs="*", metavar="PATH", help="a bundle, a config file, or - for standard input")
    add("-b", "--bundle", action="append", default=[], help="a bundle (default: this directory)")
    add("--policy", metavar="P", help=_POLICY_HELP)
    add("--format", choices=("text", "json"), default="text", help="json gives one line for each")
    add("--diff", action="store_true", help="also show the change to config.json")
    add("--verbose", action="store_true", help="list every finding, however many a rule has")
    parser.set_defaults(run=spec_check.run)
    return parser


def _policy_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ociwrap policy",
        description="show: the effective policy, with where each value came from. "
        "check: all of its faults. import: a policy from NVIDIA's config.toml or Bottlerocket's "
        "settings, which P then names.",
        epilog="Exit status: 0 the policy loads, 1 it does not.",
        allow_abbrev=False,
    )
    parser.add_argument("action", choices=("show", "check", "import"))
    parser.add_argument("named", nargs="?", metavar="P", help=_POLICY_HELP)
    parser.add_argument("--policy", metavar="P", help="the same")
    parser.set_defaults(run=policy_command.run)
    return parser


def _gpu_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ociwrap gpu",
        description="list: the GPUs, their MIG devices and the driver's files.",
        epilog="Exit status: 0 a driver was found, 1 none was.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("action", choices=("list",))
    add("--policy", metavar="P", help=_POLICY_HELP + "; it may say where the driver is")
    add("--format", choices=("text", "json"), default="text")
    add("--verbose", action="store_true", help="list every file")
    parser.set_defaults(run=gpu_command.run)
    return parser
