"""The items of Knative's runtime contract that are only verified. Gates see to the rest."""

from __future__ import annotations

from ociwrap.globs import matches_any
from ociwrap.spec.access import environment, is_read_only, items, lookup, mounts_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


_RECOMMENDED = ("K_SERVICE", "K_CONFIGURATION", "K_REVISION")


def judge_contract(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    """What the contract says must hold refuses. What it says should hold warns."""
    name = decision.subject.facts.get("container")
    if name is None or not matches_any(settings["knative.serving-containers"], name):
        return
    remedy = 'reset = ["knative.serving-containers"]'
    variables = environment(spec)
    if not variables.get("PORT"):
        decision.refuse("knative.port", "process.env", "a serving container must get PORT", remedy)
    if missing := [name for name in _RECOMMENDED if name not in variables]:
        message = f"a serving container should get {', '.join(missing)}"
        decision.warn("knative.variables", "process.env", message, remedy)
    for mount in items(spec, "mounts"):
        path = decision.mount_path(mount)
        if mount.get("type") in ("cgroup", "cgroup2") and not is_read_only(mount):
            message = "a serving container should not be able to write to its cgroups"
            decision.warn("knative.cgroups", path, message, remedy)
    for mount in filter(is_read_only, mounts_at(spec, "/tmp")[-1:]):
        message = "a serving container must be able to write to /tmp"
        decision.refuse("knative.tmp", decision.mount_path(mount), message, remedy)
    if lookup(spec, "process.terminal"):
        message = "a serving container should have no terminal"
        decision.warn("knative.terminal", "process.terminal", message, remedy)
