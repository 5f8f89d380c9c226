"""`install` reads a handler as containerd does. A running containerd's sandboxes are the proof."""

import json
import tomllib

import pytest

from integration.lab.containerd import PAUSE_IMAGE
from integration.lab.containerd_configs import (
    AKS,
    CONFIGS,
    DIRECTORY,
    DROP_IN,
    IMPORTS,
    KUBESPRAY,
    each_version,
    in_and_out,
)
from integration.lab.node import CONFIG, V2, V3, default, handler
from integration.lab.sandboxes import BEHIND_OCIWRAP, ON_PATH, OTHER, THEIRS, RunningNode
from ociwrap.install.containerd.engine import Containerd
from ociwrap.install.containerd.plain import Plain
from ociwrap.install.containerd.spelling import read_options
from tests.support.wrapper import refusal

# The options of a handler. The first is the built-in one, whose defaults containerd 2 keeps.
SPELLINGS = {
    "runc": {"BINARYNAME": THEIRS},
    "both": {"binaryName": THEIRS, "BinaryName": OTHER, "systemdCgroup": True},
    "small": {"binaryname": THEIRS, "binaryName": OTHER},
    "odd": {"Binaryname": THEIRS, "SystemdCgroup": True, "systemdcgroup": False},
    "snake": {"binary_name": THEIRS, "systemd_cgroup": True},
}


@each_version
def test_options_are_read_as_a_sandbox_gets_them(node, rootfs):
    text = KUBESPRAY.partition(f"[plugins.{V2}.containerd]")[0]
    for name, options in SPELLINGS.items():
        text += f"[plugins.{V2}.containerd.runtimes.{name}]\n"
        text += 'runtime_type = "io.containerd.runc.v2"\n'
        text += "".join(f"options.{key} = {json.dumps(value)}\n" for key, value in options.items())
    node.write(CONFIG, text)
    running = RunningNode(node, rootfs)
    loaded, dumped = running.loaded(), node.section()
    for name in SPELLINGS:
        seen = running.sandbox(name)
        for section in (loaded, dumped):
            read = read_options(section["runtimes"][name]["options"], "defaultRuntime" in loaded)
            assert (read.get("BinaryName") or ON_PATH, read.get("SystemdCgroup", False)) == seen


@each_version
def test_kubespray(node, rootfs):
    node.write(CONFIG, KUBESPRAY)
    running = RunningNode(node, rootfs)
    for report in in_and_out(node, "--default"):
        assert f"where the handler runc uses {THEIRS}" in report["notes"][0]
        running.restart()
        assert running.sandbox() == (BEHIND_OCIWRAP, True)
        assert running.sandbox("runc") == (THEIRS, True)


@pytest.mark.parametrize(
    ("node", "imports"),
    [("2", ""), ("2", IMPORTS), pytest.param("1.7", "", marks=pytest.mark.release)],
    indirect=["node"],
)
def test_kubesprays_handler_is_taken_over(node, rootfs, imports):
    node.write(CONFIG, "version = 2\n" + imports if imports else KUBESPRAY)
    if imports:  # then it is overridden, and not edited
        node.write(f"{DIRECTORY}/conf.d/cri.toml", KUBESPRAY)
    running = RunningNode(node, rootfs)
    for _ in in_and_out(node, "--replace"):
        running.restart()
        assert running.sandbox() == (BEHIND_OCIWRAP, True)


@pytest.mark.parametrize(
    ("node", "flag"),
    [
        ("2", "--default"),
        ("1.7", "--replace"),
        pytest.param("2", "--replace", marks=pytest.mark.release),
        pytest.param("1.7", "--default", marks=pytest.mark.release),
    ],
    indirect=["node"],
)
def test_what_the_last_release_left_on_kubespray_is_repaired(node, rootfs, released, flag):
    node.write(CONFIG, KUBESPRAY)
    running = RunningNode(node, rootfs)
    node.change("install", flag, program=released)
    assert "ociwrap install containerd" in node.faults("engine")
    node.change("install", flag)
    assert not node.change("install", flag)["changed"]
    running.restart()
    assert running.sandbox() == (BEHIND_OCIWRAP, True)
    assert "ociwrap install containerd" not in node.faults("engine")
    node.change("uninstall")
    assert node.files(DIRECTORY) == {CONFIG: KUBESPRAY.encode()}


@pytest.mark.parametrize("flag", ["--default", "--replace"])
def test_a_handler_whose_program_loses_is_uninstalled_all_the_same(node, released, flag):
    node.write(CONFIG, KUBESPRAY)
    node.change("install", flag, program=released)
    node.change("uninstall")
    assert node.files(DIRECTORY) == {CONFIG: KUBESPRAY.encode()}


_ANNOTATED = {"io.kubernetes.cri.untrusted-workload": "true"}


@pytest.mark.parametrize(
    "flag", ["--default", pytest.param("--replace", marks=pytest.mark.release)]
)
def test_aks(node, rootfs, flag):
    node.write(CONFIG, AKS)
    running = RunningNode(node, rootfs)
    assert running.sandbox(annotations=_ANNOTATED) == (THEIRS, False)
    for _ in in_and_out(node, flag):
        running.restart()
        assert running.sandbox() == (BEHIND_OCIWRAP, True)
        assert running.sandbox(annotations=_ANNOTATED) == (BEHIND_OCIWRAP, False)
        found = json.loads(node.lab.run(node.program, "doctor", "--format=json").stdout)
        assert [one for one in found if one["status"] == "error"] == []
        assert "containerd's handler untrusted has called ociwrap" in str(found)
        assert "untrusted" not in node.faults("bypass", "engine", "cgroup-driver")


def test_a_handler_that_was_taken_over_is_held_to_its_own_options(node, rootfs):
    node.write(CONFIG, AKS)
    node.change("install", "--default")
    RunningNode(node, rootfs)
    table = "untrusted.options]\n"
    node.write(DROP_IN, node.read(DROP_IN).replace(table, f"{table}NoNewKeyring = true\n"))
    fault = "untrusted gets no flags, where its own options give --no-new-keyring"
    assert fault in node.faults("called")


_UNREAD = handler(V2, "kata")  # containerd drops the old table's handlers if the new one has any


@pytest.mark.parametrize(
    "text",
    [
        '[grpc]\naddress = "/run/own.sock"\n[metrics]\naddress = "127.0.0.1:1338"\n',
        handler(V3),
        "version = 2\n" + _UNREAD + handler(V3),
        "version = 2\n" + default(V3, "runc"),
        f"version = 2\n[plugins.{V3}]\nenable_selinux = true\n" + handler(V2),
        "Version = 2\nImports = []\n" + handler(V2).replace(".options", ".Options"),
    ],
    ids=["no version", "no version, new table", "both", "new default", "old handlers", "capitals"],
)
@pytest.mark.parametrize(
    "flag", ["--default", pytest.param("--replace", marks=pytest.mark.release)]
)
def test_the_table_is_the_one_that_containerd_reads(node, text, flag):
    node.write(CONFIG, text)
    uses_systemd = node.options("runc")[1]
    report = node.change("install", flag)
    assert node.section()["default_runtime_name"] == report["handler"]
    assert node.options(report["handler"]) == (str(node.program), uses_systemd)
    assert tomllib.loads(node.read(CONFIG)).get("version") == tomllib.loads(text).get("version")
    node.change("uninstall")
    assert node.files(DIRECTORY) == {CONFIG: text.encode()}


def test_our_drop_in_does_not_hold_a_config_back_at_its_version(node):
    node.write(CONFIG, IMPORTS + "version = 2\n" + handler(V2))
    node.change("install", "--default")
    node.write(CONFIG, IMPORTS + "version = 3\n" + handler(V3))
    section = node.section()
    assert section["default_runtime_name"] in section["runtimes"]  # or the CRI would not start
    node.change("install", "--default")
    assert node.options() == (str(node.program), True) and V2 not in node.read(DROP_IN)


def test_containerd_2_0_is_asked_to_convert_the_old_table(node):
    """A stand-in for 2.0.5, whose `dump` does not show the handlers of the old table."""
    script = f"""#!/bin/sh
        [ "$1" != --version ] || exec echo containerd github.com/containerd/containerd/v2 v2.0.5
        [ "$4" != dump ] || exec printf 'version = 3\\n[plugins]\\n'
        exec {node.containerd} "$@"
    """
    node.write("/etc/early", script)
    node.lab.path("/etc/early").chmod(0o755)
    node.write(CONFIG, CONFIGS["stock"])
    node.change("install", "--containerd=/etc/early")
    assert node.options() == (str(node.program), True)


@pytest.mark.parametrize("node", ["1.7"], indirect=True)
def test_the_default_handler_in_a_table_of_its_own(node):
    text = handler(V2).replace("runtimes.runc", "default_runtime")
    node.write(CONFIG, "version = 2\n" + text)
    for flag in ("--default", "--replace"):
        assert "the table default_runtime in" in refusal(node.call("install", flag), 2)
    node.change("install")
    assert node.options() == (str(node.program), True)


@each_version
def test_the_sandbox_image(node, tmp_path):
    (config := tmp_path / "config.toml").write_text(KUBESPRAY)
    assert Containerd(Plain(config), str(node.containerd)).sandbox_image == PAUSE_IMAGE
    config.write_text("")
    assert "/pause:" in Containerd(Plain(config), str(node.containerd)).sandbox_image
