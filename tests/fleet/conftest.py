from pathlib import Path

import pytest

from ociwrap.fleet import node
from tests.support.wrapper import recorded


@pytest.fixture(autouse=True)
def this_machine_as_the_node(monkeypatch):
    monkeypatch.setattr(node, "ROOT", Path("/"))
    monkeypatch.setattr(node, "NAMESPACES", [])


@pytest.fixture
def line_of(wrapper):
    """The audit line that the real program writes for a spec."""

    def line_of(spec, policy=""):
        wrapper.set_policy(policy)
        wrapper.set_spec(spec)
        recorded(wrapper.create(f"c{len(wrapper.audit_records)}"))
        return wrapper.audit_records[-1]

    return line_of
