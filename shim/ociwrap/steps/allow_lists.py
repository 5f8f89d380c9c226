"""The gates that list what a bundle may name: hooks, mount types, interfaces and so on."""

from __future__ import annotations

from ociwrap import sysctls
from ociwrap.errors import shorten
from ociwrap.globs import matches_any, matches_path
from ociwrap.lean import clean_path, dump_json
from ociwrap.nvidia.hook_names import is_cdi_hook, is_request_hook
from ociwrap.spec.access import is_bind, items, lookup, runtime_annotations
from ociwrap.spec.schema import HOOK_STAGES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


def judge_hooks(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    allowed = settings["gates.allow-hooks"] or []
    for stage in HOOK_STAGES:
        for index, hook in enumerate(items(spec, f"hooks.{stage}")):
            program, path = hook.get("path") or "", f"hooks.{stage}[{index}]"
            if is_cdi_hook(hook) or is_request_hook(hook):
                continue  # it is removed, not run
            if program != clean_path(program):  # ".." could lead out of an allowed directory
                message = f'the hook "{shorten(program)}" must be a plain absolute path'
                decision.refuse("gates.hook", path, message)
            elif not any(matches_path(pattern, program) for pattern in allowed):
                message = f"runs the hook {shorten(program)}"
                decision.refuse("gates.hook", path, message, _remedy("hooks", program))


def judge_mount_types(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    for mount in items(spec, "mounts"):
        kind = "bind" if is_bind(mount) else mount.get("type") or "none"
        if not matches_any(settings["gates.allow-mount-types"] or [], kind):
            path, message = decision.mount_path(mount), f"has the type {shorten(kind)}"
            decision.refuse("gates.mount-type", path, message, _remedy("mount-types", kind))


def judge_net_devices(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    for name in lookup(spec, "linux.netDevices") or ():
        if not matches_any(settings["gates.allow-net-devices"] or [], name):
            message, remedy = f"takes the interface {shorten(name)}", _remedy("net-devices", name)
            decision.refuse("gates.net-device", "linux.netDevices", message, remedy)


def judge_sysctls(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    for name in map(sysctls.dotted, lookup(spec, "linux.sysctl") or ()):
        if ".." in name or "//" in name:  # a runtime turns these into a path
            decision.refuse("gates.sysctl", "linux.sysctl", f"{shorten(name)} is no plain name")
        elif not matches_any(settings["gates.allow-sysctls"] or [], name):
            message = f"sets {shorten(name)}"
            decision.refuse("gates.sysctl", "linux.sysctl", message, _remedy("sysctls", name))


def judge_annotations(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    for name in runtime_annotations(spec):
        if not matches_any(settings["gates.allow-runtime-annotations"], name):
            message = f"{shorten(name)} instructs the runtime, past the policy"
            remedy = _remedy("runtime-annotations", name)
            decision.refuse("gates.runtime-annotation", "annotations", message, remedy)


def _remedy(key: str, entry: str) -> str:
    return f"gates.allow-{key} = [{dump_json(entry)}]"
