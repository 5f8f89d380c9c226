"""`ociwrap spec --check`: judges each input as `create` would, and changes nothing."""

import argparse
import os

from ociwrap import files
from ociwrap.bundle import Bundle
from ociwrap.cli.arguments import POLICY_HELP
from ociwrap.cli.report import Report, print_json, print_text
from ociwrap.errors import Failure
from ociwrap.host import Host
from ociwrap.judge import judge_config
from ociwrap.policy.current import choose_policy
from ociwrap.policy.keys import Policy
from ociwrap.policy.loader import load_policy

_EXIT_STATUS = {"admit": 0, "refuse": 1, "error": 2}


def _parser() -> argparse.ArgumentParser:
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
    add("--policy", metavar="P", help=POLICY_HELP)
    add("--format", choices=("text", "json"), default="text", help="json gives one line for each")
    add("--diff", action="store_true", help="also show the change to config.json")
    add("--verbose", action="store_true", help="list every finding, however many a rule has")
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    policy: Policy | Failure
    try:
        policy = load_policy(choose_policy(options.policy)[0]).compile()
    except Failure as failure:
        if options.format == "text":
            raise
        policy = failure  # a program still gets its line for each input

    status = 0
    for index, source in enumerate(options.bundle + options.paths or [os.getcwd()]):
        report = _check(source, policy)
        if options.format == "json":
            print_json(report, options.diff)
        else:
            if index:
                print()
            print_text(report, options.diff, options.verbose)
        status = max(status, _EXIT_STATUS[report.verdict])
    return status


def _check(source: str, policy: Policy | Failure) -> Report:
    try:
        if isinstance(policy, Failure):
            raise policy
        original, name, directory = _read(source)
        decision = judge_config(original, name, policy, Host(directory), advisory=True)
    except Failure as failure:
        return Report(source, error=str(failure))
    return Report(source, original, decision)


def _read(source: str) -> tuple[bytes, str, str]:
    """The config, its name in messages, and the directory that its relative paths start from."""
    # A pipe is read only where it is plainly meant: in a bundle it would hang.
    if source in ("-", "/dev/stdin") or source.startswith("/dev/fd/"):
        name = "standard input" if source == "-" else source
        try:
            data = files.read_all(0 if source == "-" else os.open(source, os.O_RDONLY))
        except OSError as error:
            raise Failure(f"cannot read {name}: {error.strerror}") from None
        return data, name, os.getcwd()
    bundle = Bundle(source) if os.path.isdir(source) else Bundle(*os.path.split(source))
    return bundle.original, bundle.config_path, bundle.directory
