"""`doctor` has a real engine, with no kubelet and no pod, show that it calls ociwrap."""

import json
import os
import time

import pytest

from integration.lab.containerd import PAUSE_IMAGE, Containerd
from integration.lab.crio import Crio
from integration.lab.lab import open_lab
from tests.support.programs import OCIWRAP, copy_installation


def called(lab, program=OCIWRAP):
    found = json.loads(lab.run(program, "doctor", "--format=json").stdout)
    return [(one["status"], one["message"]) for one in found if one["check"] == "called"]


def traces(engine):
    places = "/run/containerd", "/run/ociwrap/containers", "/sys/fs/cgroup", "/var/log"
    found = engine.lab.run("find", *places, "-regextype", "egrep", "-regex", ".*[0-9a-f]{64}")
    listed = engine.ctr("containers", "list", "--quiet").stdout
    return found.stdout + listed + engine.lab.run("sh", "-c", "ls -d /run/ociwrap-*").stdout


@pytest.fixture(params=["2", *(pytest.param(v, marks=pytest.mark.release) for v in ("1.7", "1.6"))])
def engine(request, rootfs):
    with open_lab() as lab:
        yield Containerd(lab, rootfs, ("ociwrap",), request.param)


def test_only_a_call_is_taken_for_proof(engine):
    lab, handler = engine.lab, "containerd's handler ociwrap"
    (lab.etc / "policy.toml").write_text('extends = "pss-restricted"')
    assert called(lab) == [("ok", f"{handler} has called ociwrap")]
    assert traces(engine) == "" and "no audit log" in lab.run(OCIWRAP, "audit").stderr

    # The files name a default that the running engine does not have yet.
    stock = engine.config.read_text()
    default = 'containerd.default_runtime_name = "ociwrap"\nrestrict_oom'
    engine.config.write_text(stock.replace("restrict_oom", default))
    os.utime(engine.config, (0, time.time() + 5))  # a process's start is known only to the second
    assert called(lab)[1] == (
        "error",
        "containerd runs with its earlier config: "
        "containerd's default handler started a sandbox without ociwrap",
    )
    os.utime(engine.config, (0, 0))
    engine.restart()
    assert [status for status, _ in called(lab)] == ["ok", "ok"]

    # Now the config is right in every way, and the program is another.
    (program := lab.work / "ociwrap").unlink()
    program.write_text(f'#!/bin/sh\nexec {engine.runc} "$@"\n')
    program.chmod(0o755)
    assert called(lab)[0] == (
        "error",
        f"{handler} started a sandbox without ociwrap",
    )
    program.write_text(f'#!/bin/sh\nexec {OCIWRAP} --policy passthrough "$@"\n')
    assert "gets the policy passthrough, and not /etc/ociwrap/policy.toml" in called(lab)[0][1]
    program.write_text("#!/bin/sh\necho out of order >&2; exit 1\n")
    assert called(lab)[0][0] == "error" and "starts no sandbox" in called(lab)[0][1]
    assert traces(engine) == ""


@pytest.mark.parametrize("engine", ["2"], indirect=True)
def test_its_flags_are_compared_and_nothing_is_pulled(engine):
    lab, stock = engine.lab, engine.config.read_text()
    (lab.etc / "policy.toml").write_text('mode = "off"')
    assert called(lab) == [("ok", "containerd's handler ociwrap has called ociwrap")]
    (lab.etc / "policy.toml").unlink()

    changed = stock.replace("options.SystemdCgroup", "options.NoNewKeyring = true\n#")
    engine.config.write_text(changed + "options.SystemdCgroup = true\n")
    engine.restart()
    [(status, message)] = called(lab)
    assert status == "error"
    assert "gets --systemd-cgroup, where the handler runc gets --no-new-keyring" in message

    engine.ctr("images", "remove", *engine.ctr("images", "list", "-q").stdout.split())
    lab.wait_for("the image to go", lambda: called(lab)[0][0] == "warning")
    assert f"lacks the sandbox image {PAUSE_IMAGE}" in called(lab)[0][1]


def test_under_crio(rootfs):
    with open_lab() as lab:
        engine, program = Crio(lab, rootfs), copy_installation(lab.work / "prefix")
        said = lab.output(program, "install", "crio", "--default")
        assert "Still unproven: that crio calls ociwrap" in said
        assert called(lab, program)[1][0] == "error"
        engine.restart()
        assert [status for status, _ in called(lab, program)] == ["ok", "ok"]
