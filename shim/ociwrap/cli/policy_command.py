"""`ociwrap policy show` and `ociwrap policy check`."""

import argparse
from collections.abc import Iterator

from ociwrap.cli import policy_import
from ociwrap.cli.policy_text import policy_lines
from ociwrap.cli.terminal import complain, count, paint
from ociwrap.errors import Failure
from ociwrap.policy.current import choose_policy
from ociwrap.policy.keys import KEYS
from ociwrap.policy.layers import RuleLayer
from ociwrap.policy.loader import BrokenPolicy, LoadedPolicy, load_policy
from ociwrap.runtime import find_runtime
from ociwrap.spec.seccomp import read_profile


def run(options: argparse.Namespace) -> int:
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
    warnings = list(_warnings(loaded))
    for warning in warnings:
        print(paint("warning:", "bold", "yellow"), paint(warning))
    tally = f"{count(len(loaded.rules), 'rule')}, {count(len(warnings), 'warning')}"
    print(paint("ok:", "bold", "green"), paint(f"{loaded.name}: {tally}"))


def _warnings(loaded: LoadedPolicy) -> Iterator[str]:
    policy = loaded.compile()
    for rule in loaded.rules:
        named = f'{rule.place}: rule "{rule.name}"'
        if not policy["settings"]["kubernetes"] and any("." not in name for name in rule.match):
            yield f"{named} never matches while kubernetes = false; match on annotations instead"
        elif not all(rule.match.values()):
            yield f"{named} never matches, since one of its lists is empty; fill it in"
        elif _is_up_to_the_author(rule) and (granted := _granted_keys(rule)):
            yield (
                f"{named} grants {', '.join(granted)} on matches that any pod's author can "
                "arrange; add match.namespace"
            )
    yield from _file_warnings(loaded)
    try:
        find_runtime(policy)
    except Failure as failure:  # it may be meant for another machine
        yield str(failure)


def _file_warnings(loaded: LoadedPolicy) -> Iterator[str]:
    """Not faults: the policy may be meant for another machine."""
    for layer in [file.layer for file in loaded.files] + list(loaded.rules):
        for entry in layer.entries:
            if entry.key.endswith(".kernel-memory") and entry.value:
                yield f"{entry.place}: {entry.key} has no effect; remove it"
            elif entry.key.endswith(".seccomp"):
                try:
                    read_profile(entry.value)
                except Failure as failure:
                    yield f"{entry.place}: {entry.key}: {failure}"


def _is_up_to_the_author(rule: RuleLayer) -> bool:
    namespaces = rule.match.get("namespace", ["*"])
    has_others = any(name != "namespace" for name in (*rule.match, *rule.unless))
    return has_others and any(not pattern.strip("*") for pattern in namespaces)


def _granted_keys(rule: RuleLayer) -> list[str]:
    keys = [entry.key for entry in rule.entries if KEYS[entry.key].grants(entry.value)]
    keys += [f"an empty {key}" for key in rule.reset if key.startswith(("force.", "ceilings."))]
    return list(dict.fromkeys(keys))
