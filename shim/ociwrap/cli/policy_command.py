"""`ociwrap policy`."""

import argparse
import json
from typing import TYPE_CHECKING

from ociwrap.base.errors import Failure, complain, count
from ociwrap.base.types import Json
from ociwrap.cli.arguments import POLICY_HELP, add_format, new_parser
from ociwrap.cli.terminal import paint
from ociwrap.policy.check import policy_warnings
from ociwrap.policy.importing import import_policy, why_not_carried
from ociwrap.policy.loader import BrokenPolicy, LoadedPolicy, load_chosen_policy
from ociwrap.policy.schema import policy_schema
from ociwrap.policy.show import policy_json, policy_lines
from ociwrap.policy.toml_text import toml_value
from ociwrap.policy.useless import useless_lines

if TYPE_CHECKING:
    from ociwrap.doctor.trial.run import Report


def parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "policy",
        "show: the effective policy, with where each value came from. check: all of its faults. "
        "import: a policy from NVIDIA's config.toml or Bottlerocket's settings, which P then "
        "names. schema: a JSON Schema for editors. test: runs the cases in each file that P names.",
        [
            "policy check new.toml",
            "policy check --trial new.toml",
            "policy show knative",
            "policy test cases.toml",
            "policy schema > ociwrap.schema.json",
        ],
        "0 the policy loads, 1 it does not, or check finds a line with no effect or a pod that "
        "does not start, 2 the trial could not be made. For test: 0 all cases hold, 1 some do not, "
        "2 some could not be run",
    )
    parser.add_argument("action", choices=("show", "check", "import", "schema", "test"))
    parser.add_argument("named", nargs="*", metavar="P", help=POLICY_HELP)
    parser.add_argument(
        "--policy", metavar="P", help="the same; for test, the policy to try instead"
    )
    trial_help = "check: also start tiny pods under the policy, which needs root"
    parser.add_argument("--trial", action="store_true", help=trial_help)
    add_format(parser)
    return parser


def main(arguments: list[str]) -> int:
    options = parser().parse_intermixed_args(arguments)
    if options.trial and options.action != "check":
        parser().error("--trial is only for check")
    if options.action == "test":
        from ociwrap.cli import policy_test

        return policy_test.run(options.named, options.policy, options.format)
    if options.named[1:]:
        parser().error(f"unrecognized arguments: {' '.join(options.named[1:])}")
    named = options.named[0] if options.named else None
    if options.action == "import":
        return _import(named, options.format)
    if options.action == "schema":
        print(json.dumps(policy_schema(), indent=2))
        return 0
    loaded, errors = None, []
    try:
        loaded = load_chosen_policy(named or options.policy)
    except Failure as failure:
        errors = failure.faults if isinstance(failure, BrokenPolicy) else [str(failure)]
    if options.action == "check":
        errors = useless_lines(loaded) if loaded else errors
        trial = _try(loaded) if loaded and options.trial else None
        if trial and trial["failure"]:
            errors.append(trial["failure"])
        _check(loaded, errors, trial, options.format)
    elif not loaded:
        for error in errors:
            complain(error)
    elif options.format == "json":
        print(json.dumps(policy_json(loaded), default=str))
    else:
        _show(loaded)
    return 1 if errors else 0


def _show(loaded: LoadedPolicy) -> None:
    lines = list(policy_lines(loaded))
    width = min(max(len(text) for text, origin in lines if origin), 56)
    for text, origin in lines:
        if origin:
            print(paint(text.ljust(width)), paint(f" # {origin}", "dim"))
        else:
            print(paint(text, *(["bold"] if text.startswith("[") else [])))


def _try(loaded: LoadedPolicy) -> "Report":
    from ociwrap.doctor.trial.run import try_policy  # slow to import, and CI has no use for it

    return try_policy(loaded)


def _check(
    loaded: LoadedPolicy | None, errors: list[str], trial: "Report | None", output_format: str
) -> None:
    warnings = list(policy_warnings(loaded)) if loaded else []
    if output_format == "json":
        report: Json = {"policy": loaded and loaded.name, "errors": errors}
        report["warnings"] = [warning.message for warning in warnings]
        report["warning_ids"] = [warning.id for warning in warnings]
        if trial:
            report["trial"] = trial
        print(json.dumps(report))
        return
    if trial:
        _print_trial(trial)
    for error in errors:
        print(paint("error:", "bold", "red"), paint(error))
    for warning in warnings:
        label = paint("warning:", "bold", "yellow")
        print(label, paint(warning.message), paint(f"[{warning.id}]", "dim"))
    if loaded and not errors:
        tally = f"{count(len(loaded.rules), 'rule')}, {count(len(warnings), 'warning')}"
        print(paint("ok:", "bold", "green"), paint(f"{loaded.name}: {tally}"))


def _print_trial(trial: "Report") -> None:
    label = paint("trial:", "bold")
    likeness = f"the limits of {trial['engine']}" if trial["engine"] else "this command's limits"
    print(label, paint(f"{count(len(trial['started']), 'pod')} started, with {likeness}"))
    for line in filter(None, (*trial["passed_over"], trial["shortfall"])):
        print(label, paint(line))


def _import(path: str | None, output_format: str) -> int:
    if not path:
        example = "/etc/nvidia-container-runtime/config.toml"
        raise Failure(f"policy import needs a file, such as {example}")
    policy, left, notes = import_policy(path)
    for note in notes:
        complain(note)
    if output_format == "json":
        report = {"policy": {"extends": "nvidia", **policy}, "not_carried": left}
        print(json.dumps(report, default=str))
        return 0
    heading = f"# Imported from {path}. Like its source, it filters no device and closes no gate."
    print(paint(heading), "version = 1", 'extends = "nvidia"', sep="\n")
    for key, value in policy.items():
        print(f"{key} = {toml_value(value)}")
    if left:
        print("\n# Not carried over:")
        tally = count(len(left), "setting")
        complain(f"{tally} could not be carried over; see the end of the policy")
    for name, value in left.items():
        print(paint(f"#   {name} = {toml_value(value)}: {why_not_carried(name)}"))
    return 0
