"""`inspect`."""

import pytest

from integration.lab.container import UNUSED_MAJOR
from tests.support import specs
from tests.support.wrapper import refusal

MIB = 1 << 20


def test_what_a_container_is_and_where_it_has_drifted(v1_container):
    container = v1_container
    container.spec |= {"hostname": "box", "annotations": specs.pod()["annotations"]}
    container.set_policy(
        'devices.add = "/dev/fuse:r"\ndefaults.resources = { memory = "64m", cpus = 0.5 }'
    )
    container.start("exec nc -ll -p 8080 -e true 3</dev/fuse")
    report = container.lab.wait_for(
        "the port", lambda: (r := container.inspect())["listening"] and r
    )
    [process] = report["processes"]
    assert (process["pid"], process["name"]) == (report["pid"], "nc") and "c 10:229" in process[
        "open_devices"
    ]
    assert [(one["protocol"], one["port"], one["pid"]) for one in report["listening"]] == [
        ("tcp", 8080, report["pid"])
    ]
    assert (report["hostname"], report["namespace"], report["drift"]) == ("box", "team-a", [])
    assert {"path": "/dev/fuse", "device": "c 10:229", "access": "r"} in report["devices"]
    assert {"name": "memory", "file": "memory.limit_in_bytes", "value": str(64 * MIB)} in report[
        "limits"
    ]
    assert report["decision"]["edits"][0]["rule"] == "devices.add"

    container.lab.output("sh", "-ec", f"""
        cd /sys/fs/cgroup; echo 'c 10:229 w' >devices/{container.id}/devices.allow
        echo 7 >pids/{container.id}/pids.max; echo 60000 >cpu/{container.id}/cpu.cfs_quota_us
        nsenter -t {report["pid"]} -u sh -c "printf 'a\\033[2J' >/proc/sys/kernel/hostname"
    """)  # fmt: skip
    assert {tuple(found.values()) for found in container.inspect()["drift"]} == {
        ("pids.max", "max", "7"),
        ("cpu.cfs_quota_us", "50000", "60000"),
        ("access to /dev/fuse", "r", "rw"),
        ("hostname", "box", "a\x1b[2J"),
    }
    text = container.call("inspect", container.id).stdout
    assert "\x1b" not in text and all(
        word in text for word in ("Drift", "64m", "8080", "team-a/plain")
    )


def test_the_kernel_is_asked_what_opens(any_container):
    container = any_container
    container.set_policy(f'devices.add = "{container.host_node("x", 3)}:/dev/x"')
    container.start()
    report = container.inspect()
    assert {"path": "/dev/x", "device": f"c {UNUSED_MAJOR}:3", "access": "rw"} in report["devices"]
    assert report["drift"] == []


@pytest.mark.parametrize("command", ["inspect ID", "tune ID cpus=1", "device add ID /dev/fuse"])
def test_a_container_that_is_absent_or_has_stopped(container, command):
    words = command.replace("ID", container.id).split()
    assert "no container" in refusal(container.call(*words), status=2)
    container.start("true")
    container.lab.wait_for("it to stop", lambda: container.status == "stopped")
    assert "is not running" in refusal(container.call(*words), status=2)
