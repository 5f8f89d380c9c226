"""Defaults and forced values that confine a container."""

from __future__ import annotations

from ociwrap.errors import Failure
from ociwrap.lean import clean_path
from ociwrap.spec.access import assign, ensure, items, lookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


def forbid_new_privileges(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    if spec.get("process") is not None:
        wanted = settings["defaults.no-new-privileges"], settings["force.no-new-privileges"]
        message = "no program can gain privileges"
        _switch_on(spec, "process.noNewPrivileges", "no-new-privileges", *wanted, message, decision)


def make_root_read_only(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    if spec.get("root") is not None:
        wanted = settings["defaults.read-only-root"], settings["force.read-only-root"]
        _switch_on(spec, "root.readonly", "read-only-root", *wanted, "made read-only", decision)


def _switch_on(
    spec: Json,
    path: str,
    key: str,
    by_default: bool | None,
    forced: bool | None,
    message: str,
    decision: Decision,
) -> None:
    """A false in the policy leaves the bundle's value: it never takes a protection away."""
    stated = lookup(spec, path)
    if not stated and (forced or (by_default and stated is None)):
        assign(spec, path, True)
        decision.edit(f"{'force' if forced else 'defaults'}.{key}", path, message)


def protect_paths(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    masked, read_only = "linux.maskedPaths", "linux.readonlyPaths"
    for rule, paths, field in (
        ("force.masked-paths", settings["force.masked-paths"], masked),
        ("defaults.masked-paths", settings["defaults.masked-paths"], masked),
        ("force.read-only-paths", settings["force.read-only-paths"], read_only),
        ("defaults.read-only-paths", settings["defaults.read-only-paths"], read_only),
    ):
        present = set(map(clean_path, items(spec, field)))
        if added := [path for path in paths if path not in present]:
            ensure(spec, field, []).extend(added)
            decision.edit(rule, field, f"added {', '.join(added)}")


def apply_seccomp(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    from ociwrap.spec.seccomp import resolve_profile

    field = "linux.seccomp"
    forced, stated = settings["force.seccomp"], lookup(spec, field)
    # runc takes a profile with no action and no rules for none at all.
    is_silent = not stated or not (stated.get("defaultAction") or stated.get("syscalls"))
    path = forced or (settings["defaults.seccomp"] if is_silent else None)
    if not path:
        return
    try:
        profile = host.seccomp_profile(path)
    except Failure as failure:
        decision.refuse("seccomp.unusable", field, str(failure))
        return
    resolved = resolve_profile(profile, items(spec, "process.capabilities.bounding"))
    if resolved != stated:
        assign(spec, field, resolved)
        message = f"{'set to' if is_silent else 'replaced by'} the profile {path}"
        decision.edit("force.seccomp" if forced else "defaults.seccomp", field, message)
