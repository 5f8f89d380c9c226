"""`ociwrap tune`: limits of many running containers, with no process for each."""

from __future__ import annotations

from ociwrap.audit import log_decision
from ociwrap.cli.terminal import complain
from ociwrap.errors import Failure
from ociwrap.host import Host
from ociwrap.live.container import Container, Node
from ociwrap.live.tuning import Tuning
from ociwrap.verbs.outcome import refusal_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser


def main(arguments: list[str]) -> int:
    words, wants_all = _read_plainly(arguments) or _read_with_argparse(arguments)
    names = [word for word in words if "=" not in word]
    if bool(names) == wants_all:
        raise Failure("tune takes either containers' ids or --all")
    tuning, node = Tuning([word for word in words if "=" in word], Host("/")), Node()
    containers = node.running() if wants_all else list(map(node.find, dict.fromkeys(names)))
    return max((_tune(container, tuning, wants_all) for container in containers), default=0)


def _read_plainly(arguments: list[str]) -> tuple[list[str], bool] | None:
    """argparse takes as long to load as fifty containers take to tune."""
    words = [word for word in arguments if word != "--all"]
    is_plain = words and not any(word.startswith("-") for word in words)
    return (words, "--all" in arguments) if is_plain else None


def _read_with_argparse(arguments: list[str]) -> tuple[list[str], bool]:
    options = parser().parse_intermixed_args(arguments)
    return options.words, options.all


def parser() -> ArgumentParser:
    from ociwrap.cli.arguments import live_parser

    parser = live_parser(
        "tune",
        "Set limits of running containers, within the policy's ceilings.",
        ["tune 3f2a 9c01 pids-limit=4096", "tune --all memory=2g cpus=1.5"],
        "0 all were set, 1 some were not, 2 nothing was tried",
    )
    parser.add_argument("words", nargs="+", metavar="ID|KEY=VALUE")
    parser.add_argument("--all", action="store_true", help="every container but pods' sandboxes")
    return parser


def _tune(container: Container, tuning: Tuning, skips_sandbox: bool) -> int:
    decision, problems = None, []
    try:
        decision = container.new_decision("update")
        if skips_sandbox and decision.subject.is_sandbox:
            return 0
        problems = tuning.apply(container, decision)
        if decision.violations:
            problems = [refusal_of(decision)]
    except Failure as failure:
        problems = [str(failure)]
    except OSError as error:
        problems = [f"cannot read {error.filename}: {error.strerror}"]
    notes = []
    if decision:
        notes = [
            found.message
            for found in decision.edits + decision.warnings
            if found.rule != "tune.set"
        ]
        notes += filter(
            None, [log_decision("tune", container.id, decision, "; ".join(problems) or None)]
        )
    for line in notes + problems:
        complain(f"{container.id}: {line}")
    return 1 if problems else 0
