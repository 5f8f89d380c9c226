"""Which policy holds, and that its cache never outlives it."""

import json
import os

import pytest

from ociwrap.base.errors import Failure
from ociwrap.policy import current, names
from tests.support.wrapper import recorded


@pytest.fixture
def etc(tmp_path, monkeypatch):
    monkeypatch.setattr(names, "CONFIG_DIRECTORY", str(tmp_path))
    for name in ("OCIWRAP_POLICY", "OCIWRAP_HANDLER"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def chosen():
    return current.current_policy()["name"]


def test_the_lookup_order(etc, monkeypatch):
    assert chosen() == "default"
    (etc / "policy.toml").touch()
    assert chosen() == f"{etc}/policy.toml"
    monkeypatch.setenv("OCIWRAP_HANDLER", "knative")
    assert chosen() == "knative"
    (etc / "knative.toml").write_text("version = 1")
    assert chosen() == f"{etc}/knative.toml"
    monkeypatch.setenv("OCIWRAP_POLICY", "nvidia")
    assert chosen() == "nvidia"


@pytest.mark.parametrize("name", names.BUILT_INS)
def test_an_empty_file_that_a_pod_had_made_loosens_no_built_in(etc, monkeypatch, name):
    (etc / f"{name}.toml").touch()
    monkeypatch.setenv("OCIWRAP_HANDLER", name)
    is_looser = name in ("default", "nvidia", "passthrough")
    assert chosen() == (f"{etc}/{name}.toml" if is_looser else name)


def test_a_handler_without_a_policy_is_an_error(etc, monkeypatch):
    (etc / "policy.toml").touch()
    monkeypatch.setenv("OCIWRAP_HANDLER", "gpu")
    with pytest.raises(Failure, match=r"called as ociwrap-gpu, but .*gpu\.toml is missing"):
        chosen()


def test_a_dangling_link_is_not_an_absent_policy(etc):
    (etc / "policy.toml").symlink_to("gone")
    with pytest.raises(Failure, match="cannot read"):
        chosen()


@pytest.mark.parametrize("before", [True, False])
def test_the_flag_beats_the_variable(wrapper, before):
    flag, command = ["--policy", "nvidia"], ["spec", "--check", "--format=json", "bundle"]
    result = wrapper(*(flag + command if before else command + flag))
    assert json.loads(result.stdout)["policy"] == "nvidia"


def test_an_edit_to_an_extended_file_is_seen_at_once(wrapper):
    base = wrapper.directory / "base.toml"
    wrapper.set_policy('extends = "base.toml"')
    for value in "12":
        base.write_text(f"force.env.A = {value}")
        os.utime(base, (0, 0))
        recorded(wrapper.create())
        assert wrapper.spec["process"]["env"][-1] == f"A={value}"


@pytest.mark.parametrize(
    "damage", [lambda data: data[:200], lambda data: data.replace(b"right", b"wrong"), bytes.lower]
)
def test_a_damaged_cache_is_not_believed(wrapper, damage):
    wrapper.set_policy('force.env.A = "right"')
    recorded(wrapper.create())
    [cache] = wrapper.state.glob("policies/*.cache")
    cache.write_bytes(damage(cache.read_bytes()))
    recorded(wrapper.create())
    assert wrapper.spec["process"]["env"][-1] == "A=right"
