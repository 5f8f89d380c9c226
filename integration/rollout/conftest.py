"""The cluster, which ends with the last test of this package."""

from contextlib import ExitStack

import pytest

from integration.lab.fleet import Fleet
from integration.rollout.common import USUAL


@pytest.fixture(scope="package")
def fleet(built, rootfs):
    with ExitStack() as stack:
        fleet = Fleet(stack, rootfs)
        for node in fleet.nodes:
            node.engine.load(built[1])
        yield fleet


@pytest.fixture
def enforcing(fleet):
    fleet.roll_out(**USUAL)
    return fleet
