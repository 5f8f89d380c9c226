"""The items of Knative's runtime contract that are only verified. Gates see to the rest."""

from ociwrap.base.globs import matches_any
from ociwrap.decision.case import Case
from ociwrap.decision.findings import Remedy
from ociwrap.oci.access import environment, is_read_only, items, lookup, mounts_at

_RECOMMENDED = ("K_SERVICE", "K_CONFIGURATION", "K_REVISION")


def judge_contract(case: Case) -> None:
    """Refuse a serving container for what the contract says must hold, and warn of the rest."""
    name = case.subject.facts.get("container")
    if name is None or not matches_any(case.settings["knative.serving-containers"], name):
        return
    remedy = Remedy.reset("knative.serving-containers")
    variables = environment(case.spec)
    if case.manifest and case.manifest.variables.get("PORT") is None:
        case.manifest.needed_values.append("PORT")
    elif not variables.get("PORT"):
        case.refuse("knative.port", "process.env", "a serving container must get PORT", remedy)
    if missing := [name for name in _RECOMMENDED if name not in variables]:
        message = f"a serving container should get {', '.join(missing)}"
        case.warn("knative.variables", "process.env", message, remedy)
    for mount in items(case.spec, "mounts"):
        path = case.mount_path(mount)
        if mount.get("type") in ("cgroup", "cgroup2") and not is_read_only(mount):
            message = "a serving container should not be able to write to its cgroups"
            case.warn("knative.cgroups", path, message, remedy)
    for mount in filter(is_read_only, mounts_at(case.spec, "/tmp")[-1:]):
        message = "a serving container must be able to write to /tmp"
        case.refuse("knative.tmp", case.mount_path(mount), message, remedy)
    if lookup(case.spec, "process.terminal"):
        message = "a serving container should have no terminal"
        case.warn("knative.terminal", "process.terminal", message, remedy)
