"""`ociwrap doctor`."""

import argparse
import dataclasses
import json
from collections.abc import Iterator

from ociwrap.cli.arguments import POLICY_HELP, add_format, new_parser
from ociwrap.cli.policy_warnings import policy_warnings
from ociwrap.cli.terminal import paint
from ociwrap.errors import Failure
from ociwrap.host import Host, Unreadable
from ociwrap.node import check_devices, check_host
from ociwrap.node.check_engines import EngineChecks
from ociwrap.node.check_permissions import check_permissions
from ociwrap.node.diagnosis import Diagnosis, from_failure, ok, warning
from ociwrap.node.program import policy_of
from ociwrap.policy.current import choose_policy
from ociwrap.policy.keys import Policy
from ociwrap.policy.loader import BrokenPolicy, load_policy
from ociwrap.runtime import find_runtime

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "doctor",
        "Check this node, say how to mend each fault, and start a tiny container.",
        ["doctor", "doctor --policy knative --format json"],
        "0 no errors, 1 some",
    )
    parser.add_argument("--policy", metavar="P", help=POLICY_HELP)
    add_format(parser)
    return parser


def main(arguments: list[str]) -> int:
    options = parser().parse_args(arguments)
    found = []
    for diagnosis in _diagnose(options.policy):
        found.append(diagnosis)
        if options.format == "text":
            _print(diagnosis)
    if options.format == "json":
        print(json.dumps(list(map(dataclasses.asdict, found))))
    return int(any(diagnosis.status == "error" for diagnosis in found))


def _diagnose(named: str | None) -> Iterator[Diagnosis]:
    """The policy that was asked for, and those of the engines' handlers."""
    engines, host = EngineChecks(), Host("/")
    about_engines = list(engines.run())
    names = [choose_policy(named)[0], *map(policy_of, sorted(engines.programs))]
    policies: list[Policy] = []
    runtimes: set[str] = set()
    for name in dict.fromkeys(names):
        yield from _check_policy(name, policies, runtimes)
    try:
        for runtime in sorted(runtimes):
            yield from check_host.check_runtime(runtime, host)
        yield from check_host.check_cgroups(host)
        yield from check_host.check_capabilities()
        yield from about_engines
        for policy in policies[:1]:
            yield from check_devices.check_driver(policy, host)
            yield from check_devices.check_cdi(policy, host)
    except Unreadable as error:
        yield warning("host", str(error), "run this as root")
    yield from check_permissions(policies, [*runtimes, *engines.programs])
    if runtimes:
        yield from check_host.check_container(policies[0]["name"])


def _check_policy(name: str, policies: list[Policy], runtimes: set[str]) -> Iterator[Diagnosis]:
    try:
        loaded = load_policy(name)
    except BrokenPolicy as broken:
        yield from (from_failure("policy", fault) for fault in broken.faults)
        return
    policies.append(loaded.compile())
    yield ok("policy", f"{name}, in the mode {policies[-1]['settings']['mode']}")
    missing = None
    try:
        runtimes.add(find_runtime(policies[-1]))
    except Failure as failure:
        missing = str(failure)
        yield from_failure("runtime", missing)
    yield from (
        from_failure("policy", text, "warning")
        for text in policy_warnings(loaded)
        if text != missing
    )


def _print(diagnosis: Diagnosis) -> None:
    status = paint(diagnosis.status.ljust(7), "bold", _COLOURS[diagnosis.status])
    print(status, paint(diagnosis.check.ljust(13), "bold"), paint(diagnosis.message), flush=True)
    if diagnosis.remedy:
        print(" " * 21, paint("remedy:", "dim"), paint(diagnosis.remedy))
