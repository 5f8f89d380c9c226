"""When the engine is restarted, with stand-ins for its files and its report."""

import pytest

from ociwrap.fleet import engine_keeper
from ociwrap.fleet.cri import Loaded
from ociwrap.fleet.engine_keeper import EngineKeeper
from ociwrap.fleet.options import Options
from ociwrap.fleet.store import Store


@pytest.fixture
def restarts_after(tmp_path, monkeypatch):
    """Look at an engine that has loaded these annotations, and count all restarts so far."""
    handler = {
        "program": f"{tmp_path}/bin/ociwrap",
        "pod_annotations": ["a/*"],
        "uses_systemd": False,
    }
    facts = {"name": "containerd", "files": [], "handler": handler, "is_default": False}
    facts |= {"has_changed": False, "restart": f"echo >>{tmp_path}/restarts"}
    monkeypatch.setattr(engine_keeper.errands, "send", lambda *_, **__: facts)
    monkeypatch.setattr(engine_keeper, "_PAUSES", (0,))
    keeper = EngineKeeper(Options("ociwrap", str(tmp_path)), Store(str(tmp_path / "state.json")))

    def restarts_after(annotations):
        keeper.keep(
            Loaded({"ociwrap": handler | {"pod_annotations": annotations}}, "runc"), False, print
        )
        return (tmp_path / "restarts").read_text().count("\n")

    return restarts_after


def test_a_setting_gets_one_restart_each_time_that_it_is_lost(restarts_after):
    assert [restarts_after(loaded) for loaded in ([], [], ["a/*"], [], [])] == [1, 1, 1, 2, 2]
