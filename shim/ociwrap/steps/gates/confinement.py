"""The gates on what confines a process: capabilities, seccomp, AppArmor and SELinux.

They judge a process as the policy has left it, so a default or a forced value satisfies them.
"""

from __future__ import annotations

from ociwrap.base.errors import shorten, summarise
from ociwrap.base.globs import matches_any
from ociwrap.decision.findings import Remedy
from ociwrap.host import apparmor
from ociwrap.linux import capabilities
from ociwrap.oci.access import has_seccomp, held_capabilities, lookup
from ociwrap.oci.schema import CAPABILITY_SETS
from ociwrap.steps.gates.privilege import pin_capabilities

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.decision.case import Case

_SETS: Final = "process.capabilities"
_PROFILE: Final = "process.apparmorProfile"
_LABEL: Final = "process.selinuxLabel"
_USUAL_USER_AND_ROLE = "system_u:system_r:"


def judge_capabilities(case: Case) -> None:
    """Refuse each capability that is not on the allow-list, in whichever set it is."""
    allowed, process = case.settings["gates.only-capabilities"], case.spec.get("process")
    if allowed is None or process is None or "ALL" in allowed:
        return
    pin_capabilities(case, process)
    held = held_capabilities(process).difference(allowed)
    # Those that somebody asked for come first, since the message shows only a few.
    if names := sorted(filter(None, held), key=lambda one: (one in capabilities.UNASKED, one)):
        message = f"has {summarise([f'CAP_{name}' for name in names], 6)}"
        if all(name in capabilities.UNASKED for name in names):
            message += "; engines give these unless they are dropped"
        case.refuse("gates.capability", _SETS, message, Remedy("gates.only-capabilities", names))
    if None in held:  # a newer runtime may know it
        sets = process.get("capabilities") or {}
        entries = {one for kind in CAPABILITY_SETS for one in sets.get(kind) or ()}
        unknown = sorted(shorten(one) for one in entries if not capabilities.meaning(one))
        message = f"has {summarise(unknown, 6)}, which is no known capability; correct it"
        case.refuse("gates.capability", _SETS, f"{message}. A pod names them without CAP_")


def judge_escalation(case: Case) -> None:
    """Refuse a process in which a setuid program or a file's capabilities would take effect."""
    process = case.spec.get("process")
    if case.settings["gates.privilege-escalation"] or process is None:
        return
    if not process.get("noNewPrivileges"):
        message = "lets programs gain privileges; in a pod, set allowPrivilegeEscalation to false"
        remedy = Remedy("gates.privilege-escalation", True)
        case.refuse("gates.privilege-escalation", "process.noNewPrivileges", message, remedy)


def judge_seccomp(case: Case) -> None:
    """Refuse a container with no profile. If the policy's own is unusable, that has been said."""
    settings = case.settings
    has_own = settings["defaults.seccomp"] or settings["force.seccomp"]
    if not (settings["gates.unconfined-seccomp"] or has_own or has_seccomp(case.spec)):
        remedy = Remedy("gates.unconfined-seccomp", True)
        case.refuse("gates.unconfined-seccomp", "linux.seccomp", "has no seccomp profile", remedy)


def judge_apparmor(case: Case) -> None:
    """Refuse a process with no profile, or with one that is not on the allow-list.

    Under runc, an exec that names no profile gets none, and not its container's.
    """
    settings, name = case.settings, lookup(case.spec, _PROFILE)
    if name and not _is_unconfined(name):
        allowed = settings["gates.allow-apparmor-profiles"]
        is_own = name == (settings["force.apparmor"] or settings["defaults.apparmor"])
        if not (allowed is None or is_own or matches_any(allowed, name)):
            remedy = Remedy.listing("gates.allow-apparmor-profiles", [name])
            message = f"has the AppArmor profile {shorten(name)}"
            case.refuse("gates.apparmor-profile", _PROFILE, message, remedy)
            if case.manifest:  # a node without AppArmor leaves the profile out, and so admits it
                case.manifest.needed_facts.add("AppArmor")
    elif not settings["gates.unconfined-apparmor"] and (name or _could_have_profile(case)):
        remedy = Remedy("gates.unconfined-apparmor", True)
        case.refuse("gates.unconfined-apparmor", _PROFILE, "has no AppArmor profile", remedy)


def _is_unconfined(name: str) -> bool:
    """The kernel trims a name, and reads it as a stack of profiles that may have namespaces."""
    stack = name.strip().lstrip("&=").split("//&")
    return all(part.rpartition(":")[2].lstrip("/") in ("", "unconfined") for part in stack)


def _could_have_profile(case: Case) -> bool:
    with case.reading(_PROFILE):
        return apparmor.is_used_by_engines(case.host)
    return True


def judge_selinux(case: Case) -> None:
    """Refuse a label that is not on the allow-list. Any but the usual user and role count too."""
    allowed, label = case.settings["gates.allow-selinux-types"], lookup(case.spec, _LABEL)
    # An exec with no label gets its container's, but under crun one with an empty label does not.
    if allowed is None or label is None or (not label and case.asked.verb != "exec"):
        return
    name = ":".join(label.split(":")[:3]).removeprefix(_USUAL_USER_AND_ROLE)
    if not matches_any(allowed, name):
        message = f'has the SELinux label "{shorten(label)}"'
        remedy = Remedy.listing("gates.allow-selinux-types", [name])
        case.refuse("gates.selinux-type", _LABEL, message, remedy)
        if case.manifest:  # a node without SELinux leaves the label out, and so admits it
            case.manifest.needed_facts.add("SELinux")
