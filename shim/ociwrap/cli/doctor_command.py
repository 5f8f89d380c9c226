"""`ociwrap doctor`."""

import argparse
import dataclasses
import json

from ociwrap.cli.arguments import POLICY_HELP, add_format, new_parser
from ociwrap.cli.terminal import paint
from ociwrap.doctor.checks import diagnose
from ociwrap.doctor.diagnosis import Diagnosis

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
    for diagnosis in diagnose(options.policy):
        found.append(diagnosis)
        if options.format == "text":
            _print(diagnosis)
    if options.format == "json":
        print(json.dumps(list(map(dataclasses.asdict, found))))
    return 1 if any(diagnosis.status == "error" for diagnosis in found) else 0


def _print(diagnosis: Diagnosis) -> None:
    status = paint(diagnosis.status.ljust(7), "bold", _COLOURS[diagnosis.status])
    print(status, paint(diagnosis.check.ljust(13), "bold"), paint(diagnosis.message), flush=True)
    if diagnosis.remedy:
        print(" " * 21, paint("remedy:", "dim"), paint(diagnosis.remedy))
