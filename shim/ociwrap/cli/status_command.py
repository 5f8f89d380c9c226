"""`ociwrap status`: the whole cluster, from a workstation."""

import argparse
import json
import signal

from ociwrap.base.call import variable
from ociwrap.base.errors import Failure, complain
from ociwrap.cli.arguments import add_format, new_parser
from ociwrap.policy.loader import load_chosen_policy
from ociwrap.policy.useless import useless_lines

_EXTRAS_MODULES = ("lightkube", "msgspec")


def parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "status",
        "Say whether each node of the cluster enforces, and which pods run against the policy. "
        "The cluster is the one that kubectl would take. Nothing is changed.",
        ["status", "status --policy new.toml", "status --format json"],
        "0 all nodes enforce, 1 some do not, 2 could not ask",
    )
    add_format(parser)
    tried = "also list the running pods that this policy, enforced, would refuse"
    parser.add_argument("--policy", metavar="FILE", help=tried)
    return parser


def main(arguments: list[str]) -> int:
    options = parser().parse_args(arguments)
    try:
        from ociwrap.cli.status_json import as_json
        from ociwrap.cli.status_text import print_overview
        from ociwrap.cluster.overview import read_overview
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS_MODULES:
            raise
        remedy = "install ociwrap with its extra, as in pip install 'FILE[status]'"
        raise Failure(f"status needs the library {error.name}; {remedy}") from None

    # The launcher passes a --policy that comes before the command as this variable.
    named = options.policy if options.policy is not None else variable("OCIWRAP_POLICY")
    if named == "":
        raise Failure("--policy names no file; give one, or leave the flag out")
    policy = None
    if named:
        loaded = load_chosen_policy(named)
        for fault in useless_lines(loaded):
            complain(f"every node would reject this policy: {fault}")
        policy = loaded.compile()
        policy["settings"]["mode"] = "enforce"

    usual = signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # a closed connection gets its message
    try:
        overview = read_overview(policy)
    finally:
        signal.signal(signal.SIGPIPE, usual)
    if options.format == "json":
        print(json.dumps(as_json(overview)))
    else:
        print_overview(overview, named or "")
    return 0 if overview.all_enforce else 1
