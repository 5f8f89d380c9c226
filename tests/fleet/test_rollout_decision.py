"""Which revisions and releases a node takes, and what it says of the others."""

from dataclasses import replace

import pytest

from ociwrap.fleet.actions import InstallProgram, WritePolicy
from ociwrap.fleet.observed import ConfigMap, NoEngine, Program, Refusals, Trial
from ociwrap.fleet.store import Remembered, Revision
from tests.support.situations import (
    ACTIVE,
    ENGINE,
    LOADED,
    POLICY,
    STOCK_ENGINE,
    WRITTEN,
    after,
    container,
    kinds,
    plan_for,
)

NEW = Revision({"policy.toml": b"new", "profile": b""}, is_default=True, number=4)
PROFILER, SIDECAR = container("debug/profiler"), replace(container("debug/profiler"), id="other")
PASSED = Trial(POLICY)
USELESS = Trial(POLICY | {"useless": ["policy.toml:2: has no effect"]})
REFUSES = Trial(POLICY, [Refusals({PROFILER: ["gates.host-pid"], SIDECAR: ["a.b"]}, {})])
NO_LABELS = Trial(POLICY, [Refusals(*[{PROFILER: ["namespace.unknown"]}] * 2)])
STARTS_NOTHING = Trial(POLICY, start_failure="a pod does not start")
NEW_RELEASE = {"program": Program("old", True, True), "release": "old", "has_installed": False}
BY_CLASS = {
    "revision": replace(ACTIVE, is_default=False),
    "engine": replace(
        ENGINE,
        files=ENGINE.files | {"is_default": False},
        loaded=replace(LOADED, default="runc"),
        written=replace(WRITTEN, as_default=False),
    ),
}


def offering(revision, **options):
    config_map = ConfigMap(revision.files, revision.number, revision.digest)
    options |= {"revision": revision.digest, "default": revision.is_default}
    return {"config_map": config_map, "options": options}


def surveys(**situation):
    [trying] = plan_for(**situation).actions
    return trying.surveys


def test_a_revision_is_tried_then_stored_and_then_written():
    [trying] = plan_for(**offering(NEW)).actions
    assert (trying.revision, trying.program) == (NEW, None)
    plan = plan_for(**after(offering(NEW), trial=PASSED))
    remember, write = plan.actions
    assert remember.remembered == plan.remembered and plan.remembered.revision == NEW
    assert write == WritePolicy(NEW.files, obsolete=["ca.crt"])


@pytest.mark.parametrize(
    ("situation", "trial", "cause"),
    [
        (offering(NEW), Trial({"faults": ["not TOML"]}), "policy is not activated: not TOML"),
        (offering(NEW), Trial({"faults": ["/etc/ociwrap/files/a"]}), "value files fills"),
        (offering(NEW), USELESS, "policy.toml:2: has no effect"),
        (
            offering(NEW),
            REFUSES,
            "it would refuse running pods: debug/profiler (a.b, gates.host-pid)",
        ),
        (offering(NEW), NO_LABELS, "debug/profiler (namespace.unknown); their namespaces must"),
        (BY_CLASS, REFUSES, "as the default, it would refuse"),
        (NEW_RELEASE, REFUSES, "the new release is not activated: it would refuse"),
        (NEW_RELEASE, REFUSES, "'/opt/ociwrap/releases/ours/bin/ociwrap spec --check --live"),
        (NEW_RELEASE | offering(NEW), Trial({"faults": ["killed"]}), "release is not activated"),
        (offering(NEW), STARTS_NOTHING, "policy is not activated: a pod does not start"),
        (BY_CLASS, STARTS_NOTHING, "policy is not activated: a pod does not start"),
        (NEW_RELEASE, STARTS_NOTHING, "release is not activated: a pod does not start"),
        (
            offering(replace(NEW, number=2)) | {"history": (f"2 {NEW.digest} default ours",)},
            STARTS_NOTHING,
            "policy is not activated: a pod does not start",
        ),
    ],
)
def test_a_rejected_rollout_leaves_the_node_enforcing_and_is_tried_again(situation, trial, cause):
    pause = 120 if trial.start_failure else 20
    plan = plan_for(**after(situation, pause, trial=trial))
    assert plan.actions == [] and plan.remembered.revision == situation.get("revision", ACTIVE)
    assert plan.status.state == "enforcing" and cause in plan.status.rejection
    assert plan.status.obstacle == plan.status.rejection and cause in plan.status.message
    assert kinds(plan_for(**after(situation, pause + 1, trial=trial))) == ["TryRevision"]


@pytest.mark.parametrize(
    ("situation", "trial"),
    [
        (offering(NEW), Trial(POLICY, [Refusals({PROFILER: ["a.b"]}, {SIDECAR: ["c.d"]})])),
        (BY_CLASS, USELESS),
        (NEW_RELEASE, USELESS),
    ],
    ids=["refused-already", "same-files", "same-files-new-release"],
)
def test_what_is_so_already_stops_nothing(situation, trial):
    assert "WritePolicy" in kinds(plan_for(**after(situation, trial=trial)))


def test_a_trial_of_an_earlier_round_activates_nothing():
    assert kinds(plan_for(**after(offering(NEW), 3, trial=PASSED))) == ["TryRevision"]


def test_a_rejected_rollout_does_not_hold_up_a_repair():
    plan = plan_for(**after(offering(NEW) | {"engine": STOCK_ENGINE}, trial=REFUSES))
    assert "RestartEngine" in kinds(plan) and "debug/profiler" in plan.status.rejection


@pytest.mark.parametrize(
    ("trial", "cause"), [(USELESS, "has no effect"), (STARTS_NOTHING, "a pod does not start")]
)
def test_a_first_install_looks_at_no_pod_and_with_no_good_policy_has_none(trial, cause):
    first = offering(NEW) | {"revision": None, "policy": {}}
    assert surveys(**first) == []
    plan = plan_for(**after(first, trial=trial))
    assert (plan.actions, plan.status.state) == ([], "no-policy")
    assert cause in plan.status.message


def test_the_pods_that_a_trial_looks_at():
    named, unnamed = container("team/a", "ociwrap"), container("team/b")
    pods = [
        named,
        unnamed,
        container("team/c", "runsc"),
        PROFILER,
        container("kube-system/ociwrap-a"),
    ]
    [survey] = surveys(**BY_CLASS | offering(ACTIVE, accept_refusals_in=["de*"]))
    assert (survey.after.among(pods), survey.before.among(pods)) == ([named, unnamed], [named])


def test_a_new_release_waits_beside_the_old_and_goes_in_before_its_policy():
    copying = plan_for(**NEW_RELEASE | {"program": Program("old", False, True)})
    assert copying.actions == [InstallProgram(switches=False, copies_again=True)]
    assert plan_for(**NEW_RELEASE).actions[0].program == "/opt/ociwrap/releases/ours/bin/ociwrap"
    plan = plan_for(**after(NEW_RELEASE | offering(NEW), trial=PASSED))
    assert kinds(plan) == ["InstallProgram", "Remember", "WritePolicy"]
    assert (plan.remembered.release, plan.remembered.revision) == ("ours", NEW)


def test_a_new_release_is_tried_for_each_handler_that_shares_the_program():
    shared = {"engine": replace(ENGINE, sharing=ENGINE.sharing | {"b": "/etc/ociwrap/b.toml"})}
    assert [one.after.handler for one in surveys(**NEW_RELEASE, **shared)] == ["ociwrap", "b"]
    assert len(surveys(**offering(NEW), **shared)) == 1


@pytest.mark.parametrize(
    "situation",
    [
        {"program": Program("ours", False)},
        NEW_RELEASE | {"program": Program("old", False)},
        {
            "program": Program("theirs", False),
            "neighbours": {"/opt/ociwrap/agents/b": Remembered(release="theirs")},
        },
    ],
    ids=["own", "earlier", "a-neighbours"],
)
def test_a_prefix_where_nothing_runs_is_named_and_not_the_engine(situation):
    situation = situation | {"engine": NoEngine("Permission denied")}
    status = plan_for(**after(situation, failure="mounted noexec")).status
    assert (status.state, status.message) == ("broken-program", "mounted noexec")


def test_a_program_that_does_not_run_is_replaced_with_no_trial():
    assert kinds(plan_for(**NEW_RELEASE | {"program": Program("old", False)})) == ["InstallProgram"]


@pytest.mark.parametrize(
    ("number", "had", "is_rollback"),
    [
        (2, f"2 {NEW.digest} default ours", True),
        (4, f"2 {NEW.digest} default ours", False),  # an upgrade to an old policy
        (1, f"2 {NEW.digest} default ours", False),  # the chart is rendered from now on
        (1, f"1 {NEW.digest} default ours", False),  # and was before Helm had it
        (2, f"2 {ACTIVE.digest} default ours", False),
        (2, f"2 {NEW.digest} class ours", False),
        (2, f"2 {NEW.digest} default old", False),
    ],
)
def test_only_a_return_to_what_the_node_had_is_spared_the_checks(number, had, is_rollback):
    situation = offering(replace(NEW, number=number)) | {"history": (had,)}
    assert (surveys(**situation) == []) == is_rollback
    assert ("WritePolicy" in kinds(plan_for(**after(situation, trial=USELESS)))) == is_rollback
    assert bool(plan_for(**situation, is_policy_given=False).actions) == is_rollback


def test_under_a_rendered_chart_nothing_is_a_rollback():
    rendered = {"revision": replace(ACTIVE, number=1), "history": (f"1 {NEW.digest} default ours",)}
    assert surveys(**offering(replace(NEW, number=1)), **rendered)


def test_values_that_forget_the_policy_are_rejected():
    status = plan_for(**offering(NEW), is_policy_given=False).status
    assert status.state == "enforcing" and "would replace yours" in status.obstacle
    more_files = replace(NEW, files=ACTIVE.files | {"more": b""})
    for harmless in (offering(more_files), offering(NEW) | {"revision": None}):
        assert kinds(plan_for(**harmless, is_policy_given=False)) == ["TryRevision"]


LATER = ConfigMap(NEW.files, 4, NEW.digest)


@pytest.mark.parametrize(
    ("config_map", "digest", "rejection", "is_ready"),
    [
        (LATER, ACTIVE.digest, None, True),
        (replace(LATER, digest=ACTIVE.digest), ACTIVE.digest, "edited by hand", True),
        (replace(LATER, digest="0"), "0", "edited by hand", False),
        (LATER, "0", "does not hold this pod's revision yet", False),
        (ConfigMap({}, 4, ""), ACTIVE.digest, "has no policy.toml", True),
    ],
)
def test_a_pod_takes_only_its_own_revision(config_map, digest, rejection, is_ready):
    plan = plan_for(config_map=config_map, options={"revision": digest})
    assert (plan.actions, plan.remembered.revision) == ([], ACTIVE)
    assert rejection in plan.status.rejection if rejection else plan.status.rejection is None
    assert (plan.status.obstacle is None) == is_ready


def test_a_new_number_is_noted_with_no_trial():
    plan = plan_for(**offering(replace(ACTIVE, number=9)))
    assert plan.actions == [] and plan.remembered.revision.number == 9
    assert plan.remembered.history[-1].startswith("9 ")


@pytest.mark.parametrize(("number", "is_given_up"), [(1, True), (0, False)])
def test_only_a_default_that_the_chart_set_is_given_up(number, is_given_up):
    situation = offering(replace(NEW, is_default=False)) | {
        "revision": replace(ACTIVE, number=number)
    }
    assert plan_for(**after(situation, trial=PASSED)).remembered.gives_up_default == is_given_up


def test_the_pod_that_a_rollback_is_to_replace_keeps_the_later_number():
    assert plan_for(**offering(replace(ACTIVE, number=2))).remembered.revision.number == 3


def test_a_trial_that_cannot_be_made_is_a_rejection_and_no_lapse():
    status = plan_for(**after(offering(NEW), failure="cannot write /etc")).status
    assert status.state == "enforcing" and "not activated: cannot write" in status.obstacle
