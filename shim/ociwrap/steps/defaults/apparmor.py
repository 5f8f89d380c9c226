"""The policy's AppArmor profile."""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.base.globs import matches_any
from ociwrap.decision.findings import Remedy
from ociwrap.host import apparmor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final, Literal

    from ociwrap.decision.case import Case

_FIELD: Final = "process.apparmorProfile"
# What engines give a container that asks for nothing.
_UNASKED = [
    *("cri-containerd.apparmor.d", "crio-default", "crio-default-*"),
    *("containers-default-*", "docker-default", "nerdctl-default"),
]


def apply_apparmor(case: Case) -> None:
    """Set the policy's profile. A default replaces only the engine's stock one, or none."""
    process, forced = case.spec.get("process"), case.settings["force.apparmor"]
    if process is None or not (name := forced or case.settings["defaults.apparmor"]):
        return
    stated = process.get("apparmorProfile")
    if stated == name or (stated and not (forced or matches_any(_UNASKED, stated))):
        return
    if _can_apply(case, name, is_forced=bool(forced)):
        process["apparmorProfile"] = name
        key: Literal["force.apparmor", "defaults.apparmor"]
        key = "force.apparmor" if forced else "defaults.apparmor"
        in_place = f", in place of {shorten(stated)}" if stated else ""
        case.edit(key, _FIELD, f"set the AppArmor profile {name}{in_place}")


def _can_apply(case: Case, name: str, is_forced: bool) -> bool:
    with case.reading(_FIELD):
        if not apparmor.is_enabled(case.host):
            message = f"the policy sets the AppArmor profile {name}, but this host has no AppArmor"
            remedy = Remedy.reset("force.apparmor") if is_forced else None
            (case.refuse if is_forced else case.warn)("apparmor.unusable", _FIELD, message, remedy)
            return False
        if name != "unconfined" and not apparmor.is_loaded(case.host, name):
            message = f"the policy sets the AppArmor profile {name}, which this host has not "
            case.refuse("apparmor.unusable", _FIELD, message + "loaded; run apparmor_parser on it")
            return False
    return True
