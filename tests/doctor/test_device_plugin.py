"""How `doctor` reads and judges the device plugin. integration/ has it under a real kubelet."""

import subprocess
import sys

import pytest

from ociwrap.doctor import device_plugin
from ociwrap.doctor.device_plugin import Plugin, judge_plugin, running_plugin
from ociwrap.doctor.diagnosis import warning

LISTEN = """
import socket, sys
server = socket.socket(socket.AF_UNIX)
server.bind("nvidia-gpu.sock"), server.listen(), print(flush=True), sys.stdin.read()
"""
CONFIG = "flags: {gdsEnabled: true, plugin: {deviceListStrategy: [cdi-cri, envvar]}}"


@pytest.mark.parametrize(
    ("flags", "variables", "config", "expected"),
    [
        ([], {}, "", Plugin(["envvar"], [])),
        ([], {}, "- no table", Plugin(["envvar"], [])),
        ([], {}, CONFIG, Plugin(["cdi-cri", "envvar"], ["gds"])),
        (
            [],
            {"DEVICE_LIST_STRATEGY": "a,b", "GDS_ENABLED": "false"},
            CONFIG,
            Plugin(["a", "b"], []),
        ),
        (
            ["--mofed-enabled", "--device-list-strategy", "c"],
            {"DEVICE_LIST_STRATEGY": "a"},
            "",
            Plugin(["c"], ["mofed"]),
        ),
    ],
)
def test_its_settings_are_read_in_its_own_order(
    monkeypatch, tmp_path, flags, variables, config, expected
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(device_plugin, "SOCKETS", type(tmp_path)("."))
    (tmp_path / "config.yaml").write_text(config)
    env = variables | {"CONFIG_FILE": f"{tmp_path}/config.yaml"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LISTEN, *flags], env=env, **pipes) as plugin:
        plugin.stdout.readline()
        assert running_plugin() == expected
    assert running_plugin() is None


@pytest.mark.parametrize(
    ("strategies", "policy", "has_cdi", "cause"),
    [
        (["envvar", "volume-mounts"], "", False, None),
        (["envvar"], "", False, None),
        (["envvar"], 'extends = "nvidia"', False, None),
        (["envvar"], "nvidia.require-allocation = false", True, "require-allocation = true"),
        (["volume-mounts"], 'extends = "nvidia"', True, "as-volume-mounts = true"),
        (["cdi-cri"], "devices.keep-allocated = false", True, "keep-allocated = true"),
        (["cdi-annotations", "cdi-cri"], "", False, "switch it on"),
    ],
)
def test_one_honoured_strategy_is_enough(load, strategies, policy, has_cdi, cause):
    no_cdi = None if has_cdi else warning("device-plugin", "CDI is off", "switch it on")
    [found] = judge_plugin(Plugin(strategies, []), load(policy), no_cdi)
    assert cause in found.remedy if cause else found.status == "ok"


@pytest.mark.parametrize(
    ("policy", "remedy"),
    [
        ("nvidia.require-allocation = false", 'add nvidia.allow-extras = ["gds"]'),
        ("nvidia.visible-devices-envvar-when-unprivileged = true", "tenants do not need it"),
    ],
)
def test_a_policy_that_does_not_go_by_the_allocation(load, policy, remedy):
    plugin = Plugin(["volume-mounts"], ["gds"])
    assert [found.status for found in judge_plugin(plugin, load(""), None)] == ["ok"]
    _, found = judge_plugin(plugin, load(policy), None)
    assert remedy in found.remedy
