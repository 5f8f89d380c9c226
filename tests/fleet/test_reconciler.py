"""A round of passes, with stand-ins for what is observed, decided and done."""

from dataclasses import dataclass, replace

import pytest

from ociwrap.base.errors import Failure
from ociwrap.fleet.decision.plan import Plan
from ociwrap.fleet.reconciler import Reconciler
from ociwrap.fleet.status import Status
from ociwrap.fleet.store import Store
from tests.support.situations import WANTED


@dataclass
class Step:
    name: str
    log: list
    error: Exception | None = None

    def carry_out(self, *_):
        self.log.append(self.name)
        if self.error:
            raise self.error


class LastFailure:
    failure = None

    def observe(self, *_):
        return self.failure

    def note(self, action, result, failure=None):
        self.failure = failure


@pytest.fixture
def round_of(tmp_path):
    def round_of(actions, status=None, announce=None):
        """Do the actions until one fails. Return the last message, and what was remembered."""

        def decide(_, failure, remembered):
            if failure:
                return Plan(remembered, status=Status("broken-policy", failure))
            return Plan(replace(remembered, release="done"), actions, status)

        reconciler = Reconciler(WANTED, LastFailure(), Store(str(tmp_path)), decide)
        return reconciler.reconcile(announce).message, Store(str(tmp_path)).remembered.release

    return round_of


@pytest.mark.parametrize(
    ("error", "message"),
    [(Failure("no"), "no"), (OSError(5, "I/O error", "/a"), "cannot write /a: I/O error")],
)
def test_nothing_after_a_failure_is_done_or_remembered(round_of, error, message):
    log = []
    assert round_of([Step("first", log, error), Step("second", log)]) == (message, "")
    assert log == ["first"]


def test_a_status_is_announced_before_its_actions_and_ends_the_round(round_of):
    log, status = [], Status("restarting", "soon")
    assert round_of([Step("restart", log)], status, log.append) == ("soon", "done")
    assert log == [status, "restart"]


def test_a_repair_that_never_lasts_ends_in_a_status(round_of):
    log = []
    assert "undoes the agent's repair" in round_of([Step("repair", log)])[0] and len(log) == 2


def test_a_node_that_cannot_be_read_is_not_said_to_enforce(round_of, monkeypatch):
    def fail(*_):
        raise OSError(5, "I/O error", "/a")

    monkeypatch.setattr(LastFailure, "observe", fail)
    assert round_of([]) == ("cannot read /a: I/O error", "")
