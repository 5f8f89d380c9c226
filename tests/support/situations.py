"""A node on which all is well, for the tables of the agent's decision to depart from."""

from dataclasses import fields, replace

from ociwrap.fleet.actions import ProveEngine
from ociwrap.fleet.cri import Container, Loaded
from ociwrap.fleet.decision.decide import decide
from ociwrap.fleet.observed import (
    ConfigChange,
    ConfigMap,
    Engine,
    Evidence,
    Observed,
    Outcome,
    Program,
    Turn,
)
from ociwrap.fleet.options import Options
from ociwrap.fleet.store import Remembered, Revision
from ociwrap.fleet.wanted import Wanted

NOW = 1_800_000_000  # 08:00:00 UTC
ACTIVE = Revision({"policy.toml": b"active", "ca.crt": b""}, is_default=True, number=3)
OPTIONS = Options("ociwrap", "/opt/ociwrap", default=True, revision=ACTIVE.digest)
WANTED = Wanted(OPTIONS, "ours", "kube-system")
RUNC = {"program": "", "pod_annotations": [], "uses_systemd": True}
HANDLER = RUNC | {"program": "/opt/ociwrap/bin/ociwrap"}
FILES = {"name": "containerd", "restart": "restart-it", "handler": HANDLER, "is_default": True}
WRITTEN = ConfigChange(adds=True, as_default=True, owns_name=True)
LOADED = Loaded({"runc": RUNC, "ociwrap": HANDLER}, "ociwrap")
ENGINE = Engine(FILES, LOADED, {"ociwrap": "/etc/ociwrap/policy.toml"}, WRITTEN)
# It has read a regenerated config, and the agent has written the files again.
STOCK_ENGINE = replace(ENGINE, loaded=Loaded({"runc": RUNC}, "runc"), sharing={})
POLICY = {
    "faults": [],
    "hash": "h1",
    "mode": "enforce",
    "runtime": "/bin/runc",
    "exempt": ["kube-*"],
}
ITS_TURN = Turn(is_worker=True, is_held=True)
SEEN = Observed(
    time=NOW,
    config_map=ConfigMap(ACTIVE.files, ACTIVE.number, ACTIVE.digest),
    program=Program("ours", has_whole_copy=True),
    engine=ENGINE,
    policy=POLICY,
    turn=Turn(is_worker=True),
    mark="/bin/runc",
)
REMEMBERED = Remembered(
    revision=ACTIVE,
    release="ours",
    history=(f"3 {ACTIVE.digest} default ours",),
    hashes=("h0", "h1"),
    since=NOW - 1000,
    has_registered=True,
    was_default=True,
    has_installed=True,
    has_enforced=True,
    proven_since=NOW - 10,
)
PROVEN = Evidence("proven", "", NOW - 10)


def container(pod, handler="", created=NOW, pod_created=0):
    namespace, name = pod.split("/")
    ids = f"{name}-main", f"{name}-sandbox"
    return Container(*ids, namespace, name, handler, created, pod_created)


def plan_for(decision=decide, evidence=PROVEN, **changes):
    """Each change goes to whichever of the options, the sight or the memory has that field.

    Where the plan is to have the engine call ociwrap, that has been done, with this evidence.
    """

    def changed(usual):
        return replace(
            usual, **{f.name: changes.pop(f.name) for f in fields(usual) if f.name in changes}
        )

    remembered, seen = changed(REMEMBERED), changed(SEEN)
    options = replace(OPTIONS, **changes.pop("options", {}))
    wanted = replace(WANTED, options=options, **changes)
    plan = decision(wanted, seen, remembered)
    if evidence and kinds(plan) == ["ProveEngine"] and ProveEngine not in seen.outcomes:
        outcome = Outcome(plan.actions[0], seen.time - evidence.time, evidence=evidence)
        seen = replace(seen, outcomes=seen.outcomes | {ProveEngine: outcome})
        plan = decision(wanted, seen, remembered)
    return plan


def after(situation, age=-1, decision=decide, **outcome):
    """Return the situation once its plan's last action has had this outcome."""
    action = plan_for(decision, **situation).actions[-1]
    outcomes = situation.get("outcomes", {}) | {type(action): Outcome(action, age, **outcome)}
    return situation | {"outcomes": outcomes}


def kinds(plan):
    return [type(action).__name__ for action in plan.actions]
