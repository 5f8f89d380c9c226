"""A container's life through ociwrap, under each real runtime."""

import json
import os
import shutil

import pytest

from integration.lab.container import UNUSED_MAJOR
from tests.support import specs
from tests.support.programs import OCIWRAP
from tests.support.wrapper import refusal


def test_every_verb(container):
    container.id = "create"
    container.start()
    assert container.status == "running"
    assert container.call("list", "-q").stdout.split() == ["create"]
    assert container.call("exec", "create", "echo", "-n", "--help").stdout == "--help"
    for verb, status in (("pause", "paused"), ("resume", "running")):
        container.call(verb, "create").check_returncode()
        assert container.status == status
    assert "already exists" in refusal(container.call("create", "-b", container.bundle, "create"))
    container.call("kill", "create", "KILL").check_returncode()
    container.lab.wait_for("the container to stop", lambda: container.status == "stopped")
    container.call("delete", "create").check_returncode()
    assert container.status is None
    assert container.words("echo again") == ["again"]


def test_the_containers_output_and_exit_status_are_all_that_is_seen(container):
    specs.with_device(container.spec, "/dev/sda", "b", 8, 0)
    result = container.run("echo out; echo err >&2; exit 7")
    assert (result.returncode, result.stdout, result.stderr) == (7, "out\n", "err\n")


def test_spellings_that_only_runc_knows_work_under_any_runtime(container):
    container.set_policy('defaults.env.WHO = "judged"')
    container.write("echo $WHO")
    result = container.call("run", container.id, f"-bundle={container.bundle}", "-no-pivot=false")
    assert result.stdout == "judged\n"


def test_a_preserved_descriptor_reaches_the_container(container):
    container.write("cat <&3")
    command = f'exec "$0" run --preserve-fds 1 -b {container.bundle} fd 3<&0 </dev/null'
    env = {"OCIWRAP_POLICY": str(container.policy)}
    assert container.lab.output("sh", "-c", command, OCIWRAP, env=env, input="kept") == "kept"


@pytest.mark.parametrize("broken", ["policy", "python"])
def test_breakage_strands_no_container(container, broken):
    container.start()
    program = OCIWRAP
    if broken == "policy":
        container.policy.write_text("runtime = ")
    else:
        program = shutil.copy(OCIWRAP, container.bundle)  # away from its Python
    refusal(container.call("create", "-b", container.bundle, "another", program=program))
    state = container.call("state", container.id, program=program)
    assert json.loads(state.stdout)["status"] == "running"
    container.call("kill", container.id, "KILL", program=program).check_returncode()
    container.call("delete", "--force", container.id, program=program).check_returncode()
    assert container.status is None


def test_the_rewrite_keeps_the_owner(container):
    container.set_policy('defaults.env.TZ = "UTC"')
    container.write("true")
    os.chown(container.bundle / "config.json", 1234, 5678)
    container.call("run", "-b", container.bundle, container.id).check_returncode()
    statuses = [path.stat() for path in container.bundle.glob("config.json*")]
    assert [(status.st_uid, status.st_gid) for status in statuses] == [(1234, 5678)] * 2


def test_a_full_disk_is_one_line_and_leaves_the_config(container):
    lab, disk = container.lab, f"/run/{container.id}"
    container.set_policy('defaults.env.TZ = "UTC"')
    lab.output("sh", "-c", f"mkdir {disk} && mount -t tmpfs -o size=8k tmpfs {disk}")
    specs.write_bundle(lab.path(disk), container.spec)
    log = container.bundle / "log"
    line = refusal(container.call("--log", log, "create", "-b", disk, container.id))
    assert "No space left on device" in line and line in log.read_text()
    assert os.listdir(lab.path(disk)) == ["config.json"]
    assert json.loads(lab.path(f"{disk}/config.json").read_text()) == container.spec


@pytest.mark.parametrize("container", ["runc-1.1", "runc-new"], indirect=True)
def test_an_exec_that_cannot_run_exits_as_under_runc(container):
    container.start()
    for arguments in (
        ["absent", "true"],
        ["a/b", "true"],
        [container.id],
        ["-p", "/absent", container.id],
        [],
    ):
        statuses = [
            container.call("exec", *arguments, program=p).returncode
            for p in (container.runtime, OCIWRAP)
        ]
        assert statuses == [255 if arguments else 1] * 2
    refusal(container.call("exec", "--cap", "CAP_SYS_ADMIN", container.id, "true"), status=1)


def test_every_verb_follows_a_runtime_that_has_moved(container):
    real, container.runtime = container.runtime, container.bundle / container.runtime.name
    container.runtime.symlink_to(real)
    container.set_policy("")
    container.start()
    container.runtime.unlink()
    container.runtime = real
    container.set_policy("")
    assert container.exec("echo ran") == container.exec_as_containerd("echo ran") == ["ran"]
    # crun would apply this, so the step that removes it must know the new runtime too.
    update = json.dumps({"devices": [specs.rule("c", UNUSED_MAJOR, 1)]})
    container.call("update", "-r", "-", container.id, input=update).check_returncode()
    assert container.exec(f"mknod /run/n c {UNUSED_MAJOR} 1; probe open r /run/n") == ["EPERM"]
    container.call("kill", container.id, "KILL").check_returncode()
