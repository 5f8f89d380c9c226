"""Removes the hooks of NVIDIA's toolkit, which run as the host's root against the image."""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.base.flags import go_flags
from ociwrap.base.lean import clean_path
from ociwrap.nvidia.contents import COMPAT_DIRECTORY
from ociwrap.nvidia.request import is_request_hook
from ociwrap.oci.access import hooks_of
from ociwrap.oci.request_hook import is_own_request
from ociwrap.oci.schema import HOOK_STAGES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.oci.types import Hook

_ROOT, _DRIVER, _CUDA = "cuda-compat-container-root", "host-driver-version", "host-cuda-version"
# The commands of nvidia-cdi-hook, each with its flags.
_COMMANDS = {
    "create-symlinks": ("link",),
    "update-ldcache": ("folder", "ldconfig-path"),
    "enable-cuda-compat": (_ROOT, _DRIVER, _CUDA),
    "update-application-profile": (),
    "disable-device-node-modification": (),
    # These need no work. The first mended a fault of an old crun.
    "chmod": ("path", "mode"),
    "noop": (),
}
_LOG_FLAGS = ("debug", "d", "quiet")


def note_toolkit_hooks(case: Case) -> None:
    """Tell the gate on hooks which ones will be removed, and so need not be allowed."""
    case.plan.replaced_hooks = [hook for _, hook in hooks_of(case.spec) if _is_replaced(hook)]


def remove_toolkit_hooks(case: Case) -> None:
    """Remove each hook of the toolkit, and plan to do its work."""
    for path, hook in hooks_of(case.spec):
        if is_cdi_hook(hook):
            take_over(case, hook, path)
        if is_own_request(hook):
            case.edit("nvidia.hook", path, "removed the hook that asks ociwrap for a GPU")
        elif _is_replaced(hook):
            case.edit("nvidia.hook", path, f"removed {shorten(hook['path'])}: it is not needed")
    for stage in HOOK_STAGES:
        if hooks := case.spec["hooks"].get(stage):
            hooks[:] = [hook for hook in hooks if not _is_replaced(hook)]


def is_cdi_hook(hook: Hook) -> bool:
    return (hook.get("path") or "").rpartition("/")[2] in ("nvidia-cdi-hook", "nvidia-ctk")


def _is_replaced(hook: Hook) -> bool:
    return is_cdi_hook(hook) or is_request_hook(hook) or is_own_request(hook)


def take_over(case: Case, hook: Hook, path: str) -> None:
    """Plan the work of one nvidia-cdi-hook command, in place of running it."""
    from ociwrap.nvidia.image_loader import loader_plan

    def leave_out(what: str) -> None:
        message = f"{what} is new to ociwrap, and is left out"
        case.warn("nvidia.unknown-hook", path, message)

    words = (hook.get("args") or [])[1:]
    command = next((word for word in words if word != "hook" and not word.startswith("-")), "")
    flags, plan = go_flags(words), loader_plan(case)
    if command not in _COMMANDS:
        leave_out(f'NVIDIA\'s hook "{shorten(command)}"')
        return
    for name in flags:
        if name not in (*_COMMANDS[command], *_LOG_FLAGS):
            leave_out(f'the flag "{shorten(name)}" of NVIDIA\'s hook {command}')

    def listed(name: str) -> list[str]:
        """Only nvidia-ctk takes a comma for a part of the value."""
        values = flags.get(name, [])
        return values if "hook" in words else [one for v in values for one in v.split(",")]

    if command == "create-symlinks":
        for value in listed("link"):
            target, _, link = value.partition("::")
            if target and clean_path(link) != "/":
                plan.links[clean_path(link)] = target
                plan.promised.append(clean_path(link))
            else:
                leave_out(f'the form of the link "{shorten(value)}"')
    elif command == "update-ldcache":
        plan.folders += map(clean_path, listed("folder"))
        plan.updates_cache = True
    elif command == "disable-device-node-modification":
        plan.forbids_making_nodes = True
    elif command == "enable-cuda-compat":
        directory, driver, cuda = (flags.get(name, [""])[-1] for name in (_ROOT, _DRIVER, _CUDA))
        plan.compat = clean_path(directory or COMPAT_DIRECTORY), driver, cuda
    elif command == "update-application-profile":
        plan.hides_other_gpus = True
