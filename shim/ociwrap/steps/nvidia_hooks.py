"""Removes the hooks of NVIDIA's toolkit, which run as the host's root against the image."""

from __future__ import annotations

from ociwrap.errors import shorten
from ociwrap.lean import clean_path
from ociwrap.nvidia.hook_names import is_cdi_hook, is_request_hook
from ociwrap.spec.access import items
from ociwrap.spec.schema import HOOK_STAGES
from ociwrap.steps.driver_files import COMPAT_DIRECTORY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


# chmod mended a fault of an old crun. The cgroup denies the nodes that the other one prevents.
_NOT_NEEDED = ("chmod", "disable-device-node-modification")


def remove_hooks(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    for stage in HOOK_STAGES:
        hooks, kept = items(spec, f"hooks.{stage}"), []
        for index, hook in enumerate(hooks):
            path = f"hooks.{stage}[{index}]"
            if is_cdi_hook(hook):
                take_over(hook, path, decision)
            elif not is_request_hook(hook):
                kept.append(hook)
                continue
            decision.edit("nvidia.hook", path, f"removed {shorten(hook['path'])}: it is not needed")
        hooks[:] = kept


def take_over(hook: Json, path: str, decision: Decision) -> None:
    words = (hook.get("args") or [])[1:]
    words = words[1:] if words[:1] == ["hook"] else words
    command, flags = next(iter(words), ""), _flags(words[1:])
    plan = decision.loader_plan()
    if command == "create-symlinks":
        for target, _, link in (value.partition("::") for value in flags.get("link", ())):
            if target and clean_path(link) != "/":
                plan.links[clean_path(link)] = target
    elif command == "update-ldcache":
        plan.folders += map(clean_path, flags.get("folder", ()))
    elif command == "enable-cuda-compat":
        directory = flags.get("cuda-compat-container-root", [COMPAT_DIRECTORY])[-1]
        plan.compat = clean_path(directory), flags.get("host-driver-version", [""])[-1]
    elif command == "update-application-profile":
        plan.hides_other_gpus = True
    elif command not in _NOT_NEEDED:
        message = f'NVIDIA\'s hook "{shorten(command)}" is new to ociwrap, and is left out'
        decision.warn("nvidia.unknown-hook", path, message)


def _flags(words: list[str]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-"):
            name, has_value, value = word.lstrip("-").partition("=")
            flags.setdefault(name, []).append(value if has_value else following)
    return flags
