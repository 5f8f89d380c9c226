"""Which restarts wait for the node's turn, what it says meanwhile, and when the turn ends."""

from collections import Counter
from dataclasses import replace

import pytest

from ociwrap.fleet.cri import Loaded
from ociwrap.fleet.decision.decide import decide, decide_removal
from ociwrap.fleet.decision.turn import ending_turns
from ociwrap.fleet.observed import ConfigChange, NoEngine, Turn
from ociwrap.fleet.turns import is_control_plane, workers_lease
from tests.support.situations import (
    ENGINE,
    FILES,
    HANDLER,
    ITS_TURN,
    LOADED,
    NOW,
    POLICY,
    STOCK_ENGINE,
    WRITTEN,
    after,
    kinds,
    plan_for,
)

WORKER, SERVER = Turn(is_worker=True), Turn()
SERVERS_TURN = Turn(is_held=True)
CUT_OFF = Turn(failure="refused", failing_seconds=30)
JOINED = Turn(is_worker=True, has_just_joined=True)
NOT_DEFAULT = replace(ENGINE, loaded=replace(LOADED, default="runc"))
UNTOUCHED = replace(STOCK_ENGINE, written=None, files=FILES | {"handler": None})
OTHER_SETTINGS = Loaded({"ociwrap": HANDLER | {"pod_annotations": ["a"]}}, "ociwrap")

FIRST_INSTALL = {
    "engine": replace(STOCK_ENGINE, written=replace(WRITTEN, owns_name=False)),
    "has_registered": False,
}
FIRST_WRITE = {"engine": UNTOUCHED, "has_registered": False}
NEW_DEFAULT = {"engine": NOT_DEFAULT, "was_default": False}
NEW_DEFAULTS_WRITE = NEW_DEFAULT | {
    "engine": replace(NOT_DEFAULT, written=None, files=FILES | {"is_default": False})
}
NEW_SETTINGS = {"engine": replace(ENGINE, loaded=OTHER_SETTINGS)}
REMOVAL = {
    "decision": decide_removal,
    "engine": replace(ENGINE, written=ConfigChange(removes=True)),
}
LAPSE = {"engine": STOCK_ENGINE}
PLANNED = [
    (FIRST_INSTALL, "RestartEngine"),
    (FIRST_WRITE, "WriteEngineConfig"),
    (NEW_DEFAULT, "RestartEngine"),
    (NEW_DEFAULTS_WRITE, "WriteEngineConfig"),
    (NEW_SETTINGS, "RestartEngine"),
    (REMOVAL, "RestartEngine"),
    ({"decision": decide_removal}, "WriteEngineConfig"),
]


def waits(plan):
    is_asking = plan.remembered.turn_step == "ask"
    assert is_asking == (plan.actions == [])
    return is_asking


@pytest.mark.parametrize(("situation", "action"), PLANNED)
def test_what_is_planned_takes_a_turn(situation, action):
    for turn in (WORKER, SERVER, CUT_OFF, replace(CUT_OFF, is_worker=True)):
        plan = plan_for(**situation, turn=turn)
        assert waits(plan) and plan.remembered.restarts == 0
        assert "waits for its turn" in plan.status.message
    for turn in (ITS_TURN, SERVERS_TURN):
        assert action in kinds(plan_for(**situation, turn=turn))


@pytest.mark.parametrize(
    "situation", [LAPSE, LAPSE | {"has_enforced": False}, {"engine": NOT_DEFAULT}]
)
@pytest.mark.parametrize(
    ("turn", "has_to_wait"),
    [
        (replace(WORKER, holder="b"), False),
        (SERVER, True),
        (SERVERS_TURN, False),
        (replace(CUT_OFF, failing_seconds=29), True),
        (CUT_OFF, False),
    ],
)
def test_a_repair_waits_only_on_a_control_plane_node_that_can_ask(situation, turn, has_to_wait):
    assert waits(plan_for(**situation, turn=turn)) == has_to_wait


@pytest.mark.parametrize(
    "situation",
    [
        {"engine": UNTOUCHED},
        {"engine": replace(STOCK_ENGINE, written=None), "has_registered": False},
        {"engine": replace(ENGINE, written=None), "has_registered": False},
        {"engine": UNTOUCHED, "decision": decide_removal},
        after(FIRST_WRITE | {"turn": ITS_TURN}, age=16, failure="read-only"),
    ],
    ids=["repair", "in-the-files", "in-the-engine", "never-written", "failed-before"],
)
def test_other_writes_take_no_turn(situation):
    assert kinds(plan_for(**situation | {"turn": SERVER})) == ["WriteEngineConfig"]


@pytest.mark.parametrize(
    ("situation", "turn", "has_to_wait"),
    [
        (FIRST_WRITE, JOINED, False),
        (FIRST_INSTALL, JOINED, False),
        (FIRST_INSTALL, replace(JOINED, is_worker=False), True),
        (NEW_DEFAULT, JOINED, True),
        (REMOVAL, JOINED, True),
    ],
)
def test_a_worker_that_has_just_joined_installs_at_once(situation, turn, has_to_wait):
    assert waits(plan_for(**situation, turn=turn)) == has_to_wait


@pytest.mark.parametrize(
    ("situation", "state", "adds_taint", "keeps_class"),
    [
        (FIRST_WRITE, "no-handler", False, False),
        (FIRST_INSTALL, "no-handler", False, False),
        (NEW_DEFAULT, "not-default", True, True),
        (LAPSE, "no-handler", True, False),
        (NEW_SETTINGS, "enforcing", True, False),
    ],
)
def test_the_status_while_it_waits(situation, state, adds_taint, keeps_class):
    status = plan_for(**situation, turn=SERVER).status
    assert (status.state, status.adds_taint, status.keeps_class) == (state, adds_taint, keeps_class)
    assert "waits for its turn" in status.obstacle


@pytest.mark.parametrize(
    ("turn", "ending"),
    [
        (replace(WORKER, holder="b", holder_seconds=119), "waits for its turn"),
        (replace(SERVER, holder="b"), "waits for its turn, which b has"),
        (CUT_OFF, "waits for its turn, and cannot ask for it: refused"),
        (
            replace(WORKER, holder="b", holder_seconds=120, lease="l"),
            "which b keeps since it has not recovered; mend that node, "
            "or go on without it by 'kubectl -n kube-system delete lease l'",
        ),
    ],
)
def test_it_says_what_it_waits_for(turn, ending):
    assert plan_for(**FIRST_INSTALL, turn=turn).status.message.endswith(ending)


def test_the_default_is_remembered_once_the_engine_has_it():
    assert plan_for(was_default=False).remembered.was_default
    assert not plan_for(**NEW_DEFAULT, turn=ITS_TURN).remembered.was_default


ENDING = ending_turns(decide, lambda status: status.is_in_force)
RESTART_FAILED = after(FIRST_INSTALL | {"turn": ITS_TURN}, failure="masked")


@pytest.mark.parametrize(
    ("situation", "step", "well_since"),
    [
        ({"turn": WORKER}, "keep", None),
        ({"turn": ITS_TURN}, "end", None),
        ({"turn": ITS_TURN, "engine": NoEngine("silent", 1)}, "keep", None),
        ({"turn": ITS_TURN, "engine": NoEngine("silent", 9999)}, "keep", None),
        ({"turn": ITS_TURN, "policy": POLICY | {"faults": ["a"]}}, "keep", None),
        ({"turn": ITS_TURN, **NEW_SETTINGS}, "keep", None),
        (RESTART_FAILED, "keep", None),
        (after(FIRST_WRITE | {"turn": ITS_TURN}, failure="read-only"), "end", None),
        ({"turn": SERVERS_TURN}, "keep", NOW),
        ({"turn": SERVERS_TURN, "well_since": NOW - 29}, "keep", NOW - 29),
        ({"turn": SERVERS_TURN, "well_since": NOW - 30}, "end", None),
        ({"turn": SERVERS_TURN, "well_since": NOW + 9999}, "keep", NOW),
        ({"turn": SERVERS_TURN, "well_since": NOW - 9, "mark": None}, "keep", NOW - 9),
        ({"turn": SERVERS_TURN, "well_since": NOW - 30, "engine": NoEngine("", 1)}, "keep", None),
        ({"turn": SERVERS_TURN, "well_since": NOW - 30, **LAPSE}, "keep", None),
        ({"turn": CUT_OFF, "well_since": NOW - 30}, "keep", None),
    ],
)
def test_a_turn_is_kept_until_the_node_is_well(situation, step, well_since):
    remembered = plan_for(ENDING, **situation).remembered
    assert (remembered.turn_step, remembered.well_since) == (step, well_since)


def test_a_node_that_no_longer_needs_its_turn_stops_asking():
    assert plan_for(ENDING, turn_step="ask").remembered.turn_step == "keep"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"node-role.kubernetes.io/control-plane": ""}, True),
        ({"node-role.kubernetes.io/master": "true"}, True),
        ({"node-role.kubernetes.io/etcd": "true"}, True),
        ({"node.k0sproject.io/role": "control-plane"}, True),
        ({"node.kubernetes.io/microk8s-controlplane": "microk8s-controlplane"}, True),
        ({"node.kubernetes.io/microk8s-worker": "microk8s-worker"}, False),
        ({"node-role.kubernetes.io/worker": "", "node.k0sproject.io/role": "worker"}, False),
    ],
)
def test_the_control_plane_is_known_by_its_labels(labels, expected):
    assert is_control_plane(labels) == expected


@pytest.mark.parametrize(("nodes", "leases"), [(0, 1), (20, 1), (21, 2), (200, 10), (5000, 100)])
def test_a_large_cluster_has_more_leases_and_spreads_its_workers_over_them(nodes, leases):
    queues = Counter(workers_lease(f"node-{number}", nodes) for number in range(nodes or 1))
    assert len(queues) == leases and max(queues.values()) <= 75
