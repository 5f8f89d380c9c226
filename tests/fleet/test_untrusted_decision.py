"""What the agent does about the handler `untrusted`, which goes along with the default."""

from dataclasses import replace

import pytest

from ociwrap.fleet.cri import Loaded
from ociwrap.fleet.decision.decide import decide_removal
from ociwrap.fleet.observed import ConfigChange
from tests.support.situations import ENGINE, FILES, HANDLER, ITS_TURN, LOADED, RUNC, kinds, plan_for

OF_ITS_OWN = HANDLER | {"program": "/opt/ociwrap/bin/ociwrap-untrusted"}


def engine_with(in_files, loaded):
    files = FILES | {"untrusted": in_files} if in_files else FILES
    handlers = LOADED.handlers | {"untrusted": loaded} if loaded else LOADED.handlers
    return replace(ENGINE, files=files, loaded=Loaded(handlers, "ociwrap"))


@pytest.mark.parametrize(
    ("in_files", "loaded", "is_restarted", "is_open"),
    [
        (HANDLER, RUNC, True, True),  # as the last release left it
        (HANDLER, HANDLER, False, False),
        (HANDLER, None, True, False),
        (HANDLER, OF_ITS_OWN, True, False),
        (None, RUNC, False, False),  # it must stay, or the node's program is of an earlier release
        (None, OF_ITS_OWN, False, False),
    ],
)
def test_the_engine_is_restarted_once_for_it(in_files, loaded, is_restarted, is_open):
    situation = {"engine": engine_with(in_files, loaded), "turn": ITS_TURN}
    first = plan_for(**situation)
    assert ("RestartEngine" in kinds(first)) == is_restarted
    second = plan_for(**situation, restarted_for=first.remembered.restarted_for)
    assert second.actions == []
    assert ("untrusted-workload" in second.status.message) == is_open
    assert bool(second.status.obstacle) == is_open


def test_that_restart_waits_for_its_turn():
    plan = plan_for(engine=engine_with(HANDLER, RUNC))
    assert (plan.actions, plan.remembered.turn_step) == ([], "ask")
    assert "untrusted-workload" in plan.status.obstacle


@pytest.mark.parametrize(("loaded", "state"), [(OF_ITS_OWN, "restarting"), (HANDLER, "no-handler")])
def test_an_agent_for_it_is_uninstalled_once_the_default_has_it(loaded, state):
    engine = replace(engine_with(None, loaded), written=ConfigChange(removes=True))
    options = {"handler": "untrusted"}
    plan = plan_for(decide_removal, engine=engine, turn=ITS_TURN, options=options)
    assert plan.status.state == state
