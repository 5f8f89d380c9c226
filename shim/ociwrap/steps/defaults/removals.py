"""Variables and mounts that the policy takes away."""

from ociwrap.base.errors import shorten, summarise
from ociwrap.base.globs import covers, matches_any
from ociwrap.base.lean import is_within, through_var_run
from ociwrap.decision.case import Case
from ociwrap.decision.findings import Remedy
from ociwrap.oci.access import destination, environment, items


def unset_env(case: Case) -> None:
    """Remove each of the bundle's variables whose name matches. The policy's own are set later."""
    if not (patterns := case.settings["force.unset-env"]):
        return
    if case.manifest:
        case.manifest.needed_patterns += patterns
    forced = case.settings["force.env"]
    names = {
        name
        for name in environment(case.spec)
        if matches_any(patterns, name) and name not in forced
    }
    if names:
        entries = items(case.spec, "process.env")
        entries[:] = [entry for entry in entries if entry.partition("=")[0] not in names]
        message = f"removed {summarise(sorted(map(shorten, names)), 6)}"
        case.edit("force.unset-env", "process.env", message, Remedy.reset("force.unset-env"))


def remove_mounts(case: Case) -> None:
    """Remove each of the bundle's mounts at or below a destination that matches."""
    if not (patterns := case.settings["force.remove-mounts"]):
        return
    mounts, kept = items(case.spec, "mounts"), []
    for mount in mounts:
        if any(covers(patterns, name) for name in _spellings(destination(mount))):
            message = f"removed the mount at {shorten(destination(mount))}"
            remedy = Remedy.reset("force.remove-mounts")
            case.edit("force.remove-mounts", case.mount_path(mount), message, remedy)
        else:
            kept.append(mount)
    mounts[:] = kept


def _spellings(path: str) -> list[str]:
    """Engines differ in whether they write /var/run or /run."""
    path = through_var_run(path)
    return [path, f"/var{path}"] if is_within(path, "/run") else [path]
