"""Defaults and forced values that confine a container."""

from __future__ import annotations

from ociwrap.base.errors import Failure, summarise
from ociwrap.decision.findings import Remedy
from ociwrap.host.host import Unreadable
from ociwrap.linux import capabilities
from ociwrap.oci.access import (
    assign,
    has_seccomp,
    held_capabilities,
    items,
    lookup,
    remove_capabilities,
)
from ociwrap.steps.gates.exposure import add_paths
from ociwrap.steps.gates.privilege import pin_capabilities

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.decision.case import Case
    from ociwrap.decision.types import RuleId

_MASKED_KEYS: Final = ("force.masked-paths", "defaults.masked-paths")
_READ_ONLY_KEYS: Final = ("force.read-only-paths", "defaults.read-only-paths")
_DROP_KEYS: Final = ("force.drop-capabilities", "defaults.drop-capabilities")


def drop_capabilities(case: Case) -> None:
    """Take capabilities out of every set. A default takes only those that nobody asked for."""
    process = case.spec.get("process")
    for key in _DROP_KEYS:
        if process is None or not (names := case.settings[key]):
            continue
        pin_capabilities(case, process)
        held = held_capabilities(process)
        dropped = held if "ALL" in names else held.intersection(names)
        if key == "defaults.drop-capabilities":
            dropped = dropped.intersection(capabilities.UNASKED)
        if not dropped:
            continue
        remove_capabilities(process, dropped)
        listed = summarise(sorted(f"CAP_{name}" if name else "unknown ones" for name in dropped), 6)
        case.edit(key, "process.capabilities", f"dropped {listed}", Remedy.reset(key))


def forbid_new_privileges(case: Case) -> None:
    """Set noNewPrivileges. A false in the policy never takes the bundle's protection away."""
    process = case.spec.get("process")
    if process is not None and not (stated := process.get("noNewPrivileges")):
        is_forced = case.settings["force.no-new-privileges"]
        rule_id: RuleId = "force.no-new-privileges" if is_forced else "defaults.no-new-privileges"
        if is_forced or (case.settings["defaults.no-new-privileges"] and stated is None):
            process["noNewPrivileges"] = True
            case.edit(rule_id, "process.noNewPrivileges", "no program can gain privileges")


def make_root_read_only(case: Case) -> None:
    """Make the root read-only. A false in the policy never takes the bundle's protection away."""
    root = case.spec.get("root")
    if root is not None and not (stated := root.get("readonly")):
        is_forced = case.settings["force.read-only-root"]
        if is_forced or (case.settings["defaults.read-only-root"] and stated is None):
            root["readonly"] = True
            rule_id: RuleId = "force.read-only-root" if is_forced else "defaults.read-only-root"
            case.edit(rule_id, "root.readonly", "made read-only")


def protect_paths(case: Case) -> None:
    """Add the policy's masked and read-only paths to the bundle's."""
    for masked in _MASKED_KEYS:
        add_paths(case, masked, "linux.maskedPaths", case.settings[masked])
    for read_only in _READ_ONLY_KEYS:
        add_paths(case, read_only, "linux.readonlyPaths", case.settings[read_only])


def apply_seccomp(case: Case) -> None:
    """Set the policy's seccomp profile. A default applies where the bundle has none."""
    field: Final = "linux.seccomp"
    forced, stated = case.settings["force.seccomp"], lookup(case.spec, field)
    is_silent = not has_seccomp(case.spec)
    path = forced or (case.settings["defaults.seccomp"] if is_silent else None)
    if not path:
        return
    from ociwrap.oci.seccomp import read_profile, resolve_profile

    try:
        profile = read_profile(path, case.host.read_file)
    except Unreadable as error:
        case.cannot_judge(field, error)
        return
    except Failure as failure:
        case.refuse("seccomp.unusable", field, str(failure))
        return
    bounding = items(case.spec, "process.capabilities.bounding")
    resolved = resolve_profile(profile, bounding, case.host.uname())
    if resolved != stated:
        assign(case.spec, field, resolved)
        message = f"{'set to' if is_silent else 'replaced by'} the profile {path}"
        case.edit("force.seccomp" if forced else "defaults.seccomp", field, message)
