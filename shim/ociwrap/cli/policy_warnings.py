"""What `policy check` warns of. None is a fault: the policy may be meant for another machine."""

import os
from collections.abc import Iterator
from typing import Any

from ociwrap.errors import Failure
from ociwrap.policy.keys import KEYS, Policy
from ociwrap.policy.layers import Entry, Layer, RuleLayer
from ociwrap.policy.loader import LoadedPolicy
from ociwrap.policy.select import SANDBOX_GATES, apply_change
from ociwrap.runtime import find_runtime
from ociwrap.spec.seccomp import read_profile

_MOST_OPEN_FILES = 1 << 30
# Emptying one of these takes a restriction away.
_RESTRICTIONS = (
    *(
        "force.",
        "ceilings.",
        "nvidia.max-",
        "knative.",
        "cgroup.",
        "network.",
        "defaults.resources.",
        "defaults.seccomp",
    ),
    *("defaults.drop-", "defaults.no-new-", "defaults.read-only-", "defaults.masked-"),
)
# Zero or nothing is no bound at all.
_UPPER_BOUNDS = ("memory", "cpus", "pids-limit", "memory-swap", "cpu-quota")


def policy_warnings(loaded: LoadedPolicy) -> Iterator[str]:
    policy = loaded.compile()
    for rule in loaded.rules:
        for warning in _rule_warnings(rule, policy):
            yield f'{rule.place}: rule "{rule.name}" {warning}'
    layers: list[Layer] = [*(file.layer for file in loaded.files), *loaded.rules]
    for layer in layers:
        settings = policy["settings"].copy()
        if isinstance(layer, RuleLayer):
            apply_change(settings, layer.change())
        for entry in layer.entries:
            if warning := _value_warning(entry, settings):
                yield f"{entry.place}: {entry.key}{warning}"
    try:
        find_runtime(policy)
    except Failure as failure:
        yield str(failure)


def _rule_warnings(rule: RuleLayer, policy: Policy) -> Iterator[str]:
    settings = policy["settings"]
    granted = [entry.key for entry in rule.entries if _grants(entry, settings)]
    granted += [f"an empty {key}" for key in rule.reset if key.startswith(_RESTRICTIONS)]
    is_per_container = {"image", "container"} & {*rule.match, *rule.unless}
    if is_per_container and any(entry.key.startswith("network.") for entry in rule.entries):
        yield "cannot set [network], which is the whole pod's; match on namespace or pod only"
    if not settings["kubernetes"] and any("." not in name for name in rule.match):
        yield "never matches while kubernetes = false; match on annotations instead"
    elif not all(rule.match.values()):
        yield "never matches, since one of its lists is empty; fill it in"
    elif granted and _is_up_to_the_author(rule):
        listed = ", ".join(dict.fromkeys(granted))
        yield f"grants {listed} on matches that any pod's author can arrange; add match.namespace"
    elif is_per_container and {"mode", *SANDBOX_GATES} & {*granted}:
        yield (
            "also holds for the sysctls and hostname of every other pod in its namespaces, since "
            "a sandbox has no image or container; match on pod instead"
        )


def _is_up_to_the_author(rule: RuleLayer) -> bool:
    namespaces = rule.match.get("namespace", ["*"])
    has_others = any(name != "namespace" for name in (*rule.match, *rule.unless))
    return has_others and any(not pattern.strip("*") for pattern in namespaces)


def _grants(entry: Entry, settings: Any) -> bool:
    key, value, before = entry.key, entry.value, settings[entry.key]
    option = key.rpartition(".")[2]
    if key.startswith("gates.min-"):
        return bool(value < before)
    if key.startswith("nvidia.max-"):
        return before is not None and value > before
    if option in _UPPER_BOUNDS:
        is_lifted = not value or value < 0
        return bool(before and (is_lifted or value > before)) or (
            is_lifted and ".resources." in key
        )
    if option == "oom-score-adj":
        return bool(value < (before or 0))
    if option in ("cgroupns", "cgroup-manager", "oom-kill-disable"):
        return value in ("host", "none", True)
    return KEYS[key].grants(value)


def _value_warning(entry: Entry, settings: Any) -> str:
    """Completes a sentence that starts with the key."""
    table, _, option = entry.key.rpartition(".")
    if option == "kernel-memory" and entry.value:
        return " has no effect; remove it"
    if option == "seccomp":
        try:
            read_profile(entry.value)
        except Failure as failure:
            return f": {failure}"
    if option == "rlimits" and entry.name == "nofile" and entry.value[1] > _MOST_OPEN_FILES:
        return ": the kernel allows no more than fs.nr_open files; write a number, such as 1048576"
    if option.endswith("-binds") and entry.value and os.path.realpath(entry.value) != entry.value:
        return (
            f': "{entry.value}" never matches, since it leads to "{os.path.realpath(entry.value)}"'
        )
    ceiling = settings.get(f"ceilings.{option}") if table.endswith(".resources") else None
    if ceiling and entry.value and entry.value > ceiling:
        return f" is above ceilings.{option}, which wins; change one"
    return ""
