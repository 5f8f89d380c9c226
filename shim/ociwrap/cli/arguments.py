"""The arguments that several commands share."""

import textwrap
from argparse import ArgumentParser, RawDescriptionHelpFormatter

from ociwrap.policy.names import BUILT_INS

POLICY_HELP = f"a policy file, or one of {', '.join(BUILT_INS)}"


def new_parser(name: str, description: str, examples: list[str], statuses: str) -> ArgumentParser:
    shown = "".join(f"  ociwrap {example}\n" for example in examples)
    return ArgumentParser(
        prog=f"ociwrap {name}",
        description=textwrap.fill(description, 78),
        epilog=(shown and f"examples:\n{shown}\n") + textwrap.fill(f"Exit status: {statuses}.", 78),
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_format(parser: ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text")


def live_parser(name: str, description: str, examples: list[str], statuses: str) -> ArgumentParser:
    """Make the parser of a command that acts on running containers."""
    parser = new_parser(name, f"{description} An id may be cut short.", examples, statuses)
    # The launcher has acted on these two already.
    parser.add_argument("--root", help="the runtime's; by default, wherever the id is found")
    parser.add_argument("--policy", metavar="P", help="by default, the one that made the container")
    return parser
