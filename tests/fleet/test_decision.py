"""What the agent does and says, for each thing that it can find on its node."""

from dataclasses import replace
from typing import get_args

import pytest

from ociwrap.fleet.actions import InstallProgram, MarkOwnPods, WritePolicy
from ociwrap.fleet.cri import Loaded
from ociwrap.fleet.decision.decide import decide_removal
from ociwrap.fleet.observed import Census, ConfigChange, Evidence, NoEngine, Program
from ociwrap.fleet.status import State
from ociwrap.fleet.store import Remembered, Revision
from ociwrap.fleet.wanted import Timers
from tests.support.situations import (
    ACTIVE,
    ENGINE,
    FILES,
    HANDLER,
    ITS_TURN,
    LOADED,
    NOW,
    POLICY,
    REMEMBERED,
    RUNC,
    STOCK_ENGINE,
    WRITTEN,
    after,
    container,
    kinds,
    plan_for,
)

JUST_RESTARTED = {"restarts": 1, "restarted": NOW - 1}
UNWRITTEN = replace(ENGINE, written=None)
REGENERATED = replace(STOCK_ENGINE, written=None)
NOT_DEFAULT = replace(ENGINE, loaded=replace(LOADED, default="runc"))


def running(program, sharing=ENGINE.sharing, **more):
    loaded = Loaded({"ociwrap": HANDLER | {"program": program, **more}}, "ociwrap")
    return replace(ENGINE, loaded=loaded, sharing=sharing)


def test_a_node_on_which_all_is_well_is_left_alone():
    plan = plan_for()
    assert (plan.actions, plan.remembered) == ([], REMEMBERED)
    assert plan.status.message == "the policy h1 holds for every new pod, in the mode enforce"
    assert (plan.status.obstacle, plan.status.rejection, plan.status.unjudged) == (None, None, 0)


STATUSES = [
    ("enforcing", "in the mode enforce", {}),
    ("auditing", "in the mode audit", {"policy": POLICY | {"mode": "audit"}}),
    ("off", "in the mode off", {"policy": POLICY | {"mode": "off"}}),
    ("enforcing", "; a new node would not take it: a", {"policy": POLICY | {"useless": ["a"]}}),
    (
        "enforcing",
        "; see k0s",
        {"engine": replace(ENGINE, files=FILES | {"cautions": ["see k0s"]})},
    ),
    ("enforcing", "; disk is full", {"store_failure": "disk is full"}),
    ("enforcing", "; bad TOML", after({"engine": UNWRITTEN}, failure="bad TOML")),
    (
        "no-handler",
        "has no handler ociwrap; bad TOML",
        after({"engine": REGENERATED}, failure="bad TOML"),
    ),
    ("no-handler", "next restart is at 08:00:09", {"engine": STOCK_ENGINE, **JUST_RESTARTED}),
    ("no-handler", "ociwrap runs runc;", {"engine": running("", {}), **JUST_RESTARTED}),
    ("no-handler", "runs /a/ociwrap;", {"engine": running("/a/ociwrap", {}), **JUST_RESTARTED}),
    (
        "no-handler",
        "runs /ociwrap-knative",
        {"engine": running("/ociwrap-knative"), **JUST_RESTARTED},
    ),
    ("not-default", "default handler is runc", {"engine": NOT_DEFAULT, **JUST_RESTARTED}),
    ("restarting", "no handler ociwrap; restarting it", {"engine": STOCK_ENGINE}),
    ("restarting", "default handler is runc; restarting it", {"engine": NOT_DEFAULT}),
    ("no-policy", "the ConfigMap cannot be read", {"revision": None, "config_map": None}),
    ("broken-policy", "not TOML", {"policy": {"faults": ["not TOML"]}}),
    ("broken-policy", "lacks /a", {"policy": POLICY | {"faults": ["lacks /a"]}}),
    ("broken-policy", "read-only", after({"drifted": ["ca.crt"]}, failure="read-only")),
    ("broken-policy", "read-only", after({"mark": None}, failure="read-only")),
    ("broken-program", "no space", after({"program": Program(None, False)}, failure="no space")),
    ("broken-program", "the program fails: killed", {"policy": {}, "policy_failure": "killed"}),
    ("unproven", "no image", {"evidence": Evidence("untried", "no image", NOW)}),
    ("bypassed", "1 (a/b)", {"census": Census({container("a/b", pod_created=NOW): []})}),
    ("switched-off", "switched off (why)", {"off_because": "why"}),
    ("no-engine", "none found", {"engine": NoEngine("none found")}),
    ("no-engine", "silent", {"engine": NoEngine("silent", 30)}),
]


@pytest.mark.parametrize(("state", "words", "situation"), STATUSES)
def test_each_status(state, words, situation):
    status = plan_for(**situation).status
    assert status.state == state and words in status.message
    assert status.obstacle == (None if status.takes_pods else status.message)
    assert status.policy_hash == ("h1" if status.takes_pods else None)


def test_the_table_has_every_status_that_a_running_agent_gives():
    assert {state for state, _, _ in STATUSES} == set(get_args(State)) - {"no-agent"}


@pytest.mark.parametrize(
    ("situation", "action"),
    [
        ({"drifted": ["ca.crt"]}, WritePolicy({"ca.crt": b""}, is_repair=True)),
        ({"drifted": ["ca.crt"], "engine": NoEngine("")}, WritePolicy({"ca.crt": b""}, [], True)),
        ({"program": Program(None, False)}, InstallProgram(True, True, True, is_repair=True)),
        ({"program": Program("ours", False)}, InstallProgram(True, True, True, is_repair=True)),
        ({"program": Program("", True)}, InstallProgram(True, False, True, is_repair=True)),
        ({"program": Program("", False), "release": ""}, InstallProgram(True, True, False, False)),
        ({"mark": None}, MarkOwnPods("/bin/runc")),
        ({"mark": "/bin/crun"}, MarkOwnPods("/bin/runc")),
        ({"mark": None, "policy": {"faults": ["a"]}}, MarkOwnPods("/")),
        (after({"mark": None}, age=3, failure="a round ago"), MarkOwnPods("/bin/runc")),
    ],
)
def test_drift_is_repaired_before_anything_is_said(situation, action):
    plan = plan_for(**situation)
    assert (plan.actions, plan.status) == ([action], None)


def test_an_engine_may_be_silent_for_a_while():
    plan = plan_for(engine=NoEngine("silent", 29))
    assert (plan.actions, plan.status) == ([], None)


def test_a_config_that_is_regenerated_but_not_loaded_is_written_with_no_restart():
    [writing] = plan_for(engine=UNWRITTEN).actions
    assert (writing.change, writing.is_repair) == (WRITTEN, True)
    assert not plan_for(engine=UNWRITTEN, has_enforced=False).actions[0].is_repair


def test_a_config_that_is_regenerated_and_loaded_is_written_and_then_the_engine_restarted():
    first, second = plan_for(engine=REGENERATED), plan_for(engine=STOCK_ENGINE)
    assert (kinds(first), first.status) == (["WriteEngineConfig"], None)
    assert kinds(second) == ["Remember", "RestartEngine"] and second.status.keeps_class
    counted = second.actions[0].remembered
    assert (counted.restarts, counted.restarted) == (1, NOW)
    assert not plan_for(
        engine=replace(STOCK_ENGINE, written=replace(WRITTEN, owns_name=False)),
        has_registered=False,
    ).status.keeps_class


@pytest.mark.parametrize(("age", "actions"), [(-1, []), (15, []), (16, ["WriteEngineConfig"])])
def test_an_engine_whose_config_cannot_be_written_is_never_restarted(age, actions):
    assert kinds(plan_for(**after({"engine": REGENERATED}, age, failure="bad"))) == actions


def test_a_policy_with_faults_still_gets_its_handler():
    plan = plan_for(engine=STOCK_ENGINE, policy=POLICY | {"faults": ["lacks /a"]})
    assert "RestartEngine" in kinds(plan)


@pytest.mark.parametrize(
    ("restarts", "pause"), [(1, 10), (2, 30), (3, 90), (4, 300), (5, 900), (6, 3600), (99, 3600)]
)
@pytest.mark.parametrize("scale", [1, 0.5])
def test_restarts_back_off(restarts, pause, scale):
    def is_restarted(seconds_ago):
        last = {"restarts": restarts, "restarted": NOW - seconds_ago}
        plan = plan_for(engine=STOCK_ENGINE, timers=Timers().scaled(scale), **last)
        return "RestartEngine" in kinds(plan)

    assert not is_restarted(pause * scale - 1) and is_restarted(pause * scale)
    assert is_restarted(-60), "a clock that was set back must not hold a repair up"


def test_a_restart_that_failed_is_the_cause_until_the_next():
    failed = after({"engine": STOCK_ENGINE}, failure="it is masked")
    for restarted in (NOW - 1, NOW - 180):  # the latter took longer than the pause
        plan = plan_for(**failed, restarts=1, restarted=restarted)
        assert plan.actions == [] and "it is masked, so the next restart" in plan.status.message


@pytest.mark.parametrize(("seconds_ago", "restarts"), [(600, 4), (601, 0)])
def test_the_count_of_restarts_starts_anew_after_ten_steady_minutes(seconds_ago, restarts):
    assert plan_for(restarts=4, restarted=NOW - seconds_ago).remembered.restarts == restarts


def test_a_setting_gets_one_restart_each_time_that_it_is_lost():
    lost, memory, found = running(HANDLER["program"], uses_systemd=False), {}, []
    for engine in (lost, lost, ENGINE, lost, lost):
        plan = plan_for(engine=engine, turn=ITS_TURN, **memory)
        memory = {"restarted_for": plan.remembered.restarted_for}
        found.append(
            ("RestartEngine" in kinds(plan), plan.status.state, bool(plan.status.obstacle))
        )
    restarted, content = (True, "enforcing", True), (False, "enforcing", False)
    assert found == [restarted, content, content, restarted, content]
    waiting = plan_for(engine=lost, **JUST_RESTARTED)
    assert waiting.actions == [] and "has yet to read its config" in waiting.status.obstacle


def test_the_default_is_given_back_once():
    situation = {"gives_up_default": True, "revision": replace(ACTIVE, is_default=False)}
    plan = plan_for(**situation, options={"default": False}, config_map=None)
    assert plan.actions[0].change == ConfigChange(removes=True, adds=True, owns_name=True)
    assert not plan.remembered.gives_up_default


@pytest.mark.parametrize("is_theirs", [True, False])
def test_another_agents_default_is_left_to_it(is_theirs):
    loaded = Loaded({"ociwrap": HANDLER, "b": RUNC | {"program": "/b/bin/ociwrap-b"}}, "b")
    engine = replace(ENGINE, loaded=loaded, files=FILES | {"is_default": False})
    engine = replace(engine, written=replace(WRITTEN, as_default=False))
    neighbours = {"/b/agents/b": Remembered(Revision({}, is_theirs))}
    plan = plan_for(engine=engine, neighbours=neighbours)
    if is_theirs:
        assert plan.actions == [] and "only one release can have default" in plan.status.obstacle
    else:
        assert plan.actions[0].change.as_default


@pytest.mark.parametrize(
    ("directory", "has_installed", "actions"),
    [
        ("/opt/ociwrap/agents/b", True, []),
        ("/elsewhere/agents/b", True, ["InstallProgram"]),
        ("/opt/ociwrap/agents/b", False, ["InstallProgram"]),
    ],
)
def test_of_two_agents_the_last_to_start_chooses_the_release(directory, has_installed, actions):
    theirs = {
        "program": Program("theirs", True),
        "neighbours": {directory: Remembered(release="theirs")},
    }
    assert kinds(plan_for(**theirs, has_installed=has_installed)) == actions


def test_the_policy_of_a_working_handler_is_adopted():
    lost = {"revision": None, "config_map": None, "unclaimed_policy": b"mine"}
    assert plan_for(**lost).remembered.revision == Revision({"policy.toml": b"mine"}, True)
    assert plan_for(**lost, engine=STOCK_ENGINE).status.state == "no-policy"


def test_a_new_hash_is_remembered():
    assert plan_for(policy=POLICY | {"hash": "h2"}).remembered.hashes == ("h0", "h1", "h2")


REMOVED = ConfigChange(removes=True)


@pytest.mark.parametrize(
    ("situation", "actions", "state"),
    [
        ({"program": Program(None, False)}, ["InstallProgram"], None),
        ({"engine": NoEngine("silent", 1)}, [], "no-engine"),
        ({}, ["WriteEngineConfig"], None),
        (after({"turn": ITS_TURN}, decision=decide_removal, failure="bad"), [], "restarting"),
        ({"engine": replace(ENGINE, written=REMOVED)}, ["Remember", "RestartEngine"], "restarting"),
        ({"engine": replace(ENGINE, written=REMOVED), **JUST_RESTARTED}, [], "restarting"),
        ({"engine": STOCK_ENGINE}, ["WriteEngineConfig"], None),
        ({"engine": replace(STOCK_ENGINE, written=REMOVED)}, [], "no-handler"),
    ],
)
def test_uninstalling(situation, actions, state):
    plan = plan_for(decide_removal, **{"turn": ITS_TURN} | situation)
    assert (kinds(plan), plan.status and plan.status.state) == (actions, state)


def test_a_restart_that_fails_and_leaves_the_engine_down_is_told_at_once():
    def status(age, silent):
        failed = after({"engine": STOCK_ENGINE}, age, failure="bad unit")
        return plan_for(**failed | {"engine": NoEngine("silent", silent)}).status

    assert status(-1, 0).message == status(40, 30).message == "silent; bad unit"
    assert status(3600, 1) is None
