"""`ociwrap policy show` and `ociwrap policy check`."""

import argparse

from ociwrap.cli import policy_import
from ociwrap.cli.arguments import POLICY_HELP
from ociwrap.cli.policy_text import policy_lines
from ociwrap.cli.policy_warnings import policy_warnings
from ociwrap.cli.terminal import complain, count, paint
from ociwrap.errors import Failure
from ociwrap.policy.current import choose_policy
from ociwrap.policy.loader import BrokenPolicy, LoadedPolicy, load_policy


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ociwrap policy",
        description="show: the effective policy, with where each value came from. "
        "check: all of its faults. import: a policy from NVIDIA's config.toml or Bottlerocket's "
        "settings, which P then names.",
        epilog="Exit status: 0 the policy loads, 1 it does not.",
        allow_abbrev=False,
    )
    parser.add_argument("action", choices=("show", "check", "import"))
    parser.add_argument("named", nargs="?", metavar="P", help=POLICY_HELP)
    parser.add_argument("--policy", metavar="P", help="the same")
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    if options.action == "import":
        return policy_import.run(options.named)
    try:
        loaded = load_policy(choose_policy(options.named or options.policy)[0])
    except Failure as failure:
        for fault in failure.faults if isinstance(failure, BrokenPolicy) else [str(failure)]:
            if options.action == "check":
                print(paint("error:", "bold", "red"), paint(fault))
            else:
                complain(fault)
        return 1
    if options.action == "show":
        _show(loaded)
    else:
        _check(loaded)
    return 0


def _show(loaded: LoadedPolicy) -> None:
    lines = list(policy_lines(loaded))
    width = min(max(len(text) for text, origin in lines if origin), 56)
    for text, origin in lines:
        if origin:
            print(paint(text.ljust(width)), paint(f" # {origin}", "dim"))
        else:
            print(paint(text, *(["bold"] if text.startswith("[") else [])))


def _check(loaded: LoadedPolicy) -> None:
    warnings = list(policy_warnings(loaded))
    for warning in warnings:
        print(paint("warning:", "bold", "yellow"), paint(warning))
    tally = f"{count(len(loaded.rules), 'rule')}, {count(len(warnings), 'warning')}"
    print(paint("ok:", "bold", "green"), paint(f"{loaded.name}: {tally}"))
