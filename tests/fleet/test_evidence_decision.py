"""When the agent has the engine call ociwrap, and what it says with and without that evidence."""

from dataclasses import replace

import pytest

from ociwrap.fleet.observed import Census, Evidence, Program
from tests.support.situations import (
    ENGINE,
    LOADED,
    NOW,
    POLICY,
    PROVEN,
    after,
    container,
    kinds,
    plan_for,
)

UNSEEN = {"evidence": None}
DISPROVEN = Evidence("disproven", "it runs runc", NOW)
LONG_AGO = replace(PROVEN, time=NOW - 31)


@pytest.mark.parametrize("mode", ["enforce", "audit", "off"])
def test_nothing_is_claimed_before_the_engine_has_called(mode):
    plan = plan_for(**UNSEEN, policy=POLICY | {"mode": mode})
    assert (kinds(plan), plan.status, plan.remembered.proven_since) == (["ProveEngine"], None, None)
    assert plan.actions[0].is_default


@pytest.mark.parametrize(
    ("change", "actions"),
    [
        ({}, []),
        ({"engine": replace(ENGINE, started=NOW)}, ["ProveEngine"]),
        (
            {
                "engine": replace(
                    ENGINE, loaded=replace(LOADED, handlers=LOADED.handlers | {"a": {}})
                )
            },
            ["ProveEngine"],
        ),
    ],
)
def test_evidence_lasts_until_the_engine_starts_or_reloads(change, actions):
    assert kinds(plan_for(**after(UNSEEN, age=86400, evidence=PROVEN) | change)) == actions


def test_the_agents_own_copy_asks_while_the_node_has_another_release():
    plan = plan_for(
        **UNSEEN, program=Program("old", True, True), has_installed=False, config_map=None
    )
    assert plan.actions[0].prover == "/opt/ociwrap/releases/ours/bin/ociwrap"


@pytest.mark.parametrize(
    ("evidence", "state", "keeps_class"),
    [
        (DISPROVEN, "no-handler", False),
        (replace(DISPROVEN, is_of_default=True), "not-default", False),
        (replace(DISPROVEN, verdict="failed"), "unproven", True),
        (replace(DISPROVEN, verdict="untried"), "unproven", True),
    ],
)
def test_a_lapse_is_told_and_asked_about_again(evidence, state, keeps_class):
    plan = plan_for(evidence=evidence)
    assert (plan.actions, plan.status.state, plan.status.keeps_class) == ([], state, keeps_class)
    assert plan.status.obstacle == "it runs runc" and plan.remembered.proven_since is None
    assert kinds(plan_for(evidence=replace(evidence, time=NOW - 31))) == ["ProveEngine"]


def test_an_engine_is_restarted_for_it_only_once_its_files_have_changed():
    mended = replace(ENGINE, has_unread_files=True)
    assert "RestartEngine" in kinds(plan_for(evidence=DISPROVEN, engine=mended))
    assert kinds(plan_for(engine=mended)) == []


@pytest.mark.parametrize(
    ("pod", "recorded", "state"),
    [
        (container("team/a", pod_created=NOW), [], "bypassed"),
        (container("team/a", pod_created=NOW), ["by-hand"], "bypassed"),
        (container("team/a", pod_created=NOW), ["h1"], "enforcing"),
        (container("team/a", pod_created=NOW - 11), [], "enforcing"),
        (container("team/a", "runsc", pod_created=NOW), [], "enforcing"),
        (container("kube-system/a", pod_created=NOW), [], "enforcing"),
    ],
)
def test_a_pod_that_starts_unjudged_ends_the_status(pod, recorded, state):
    assert plan_for(census=Census({pod: recorded})).status.state == state


def test_a_pod_from_a_lapse_that_is_over_is_only_counted():
    census = Census({container("team/a", created=NOW - 20, pod_created=NOW - 20): []})
    plan = plan_for(census=census, proven_since=None)
    assert (plan.status.state, plan.status.unjudged) == ("enforcing", 1)
    assert plan.remembered.proven_since == NOW


@pytest.mark.parametrize(
    ("census", "evidence", "actions"),
    [
        (Census(ended_without_record=[container("team/job")]), LONG_AGO, ["ProveEngine"]),
        (Census({container("team/restarted"): []}), LONG_AGO, ["ProveEngine"]),
        (Census(ended_without_record=[container("team/job")]), PROVEN, []),
        (Census(ended_without_record=[container("team/job", created=0)]), LONG_AGO, []),
        (Census(ended_without_record=[container("team/job", "runsc")]), LONG_AGO, []),
        (Census({container("team/judged"): ["h1"]}), LONG_AGO, []),
    ],
)
def test_a_container_with_no_record_has_the_engine_asked_again(census, evidence, actions):
    assert kinds(plan_for(census=census, evidence=evidence)) == actions
