import os

import pytest

from tests.support import specs
from tests.support.findings import everything, ids, where


@pytest.mark.parametrize("name", ["privileged-container", "all-caps-container"])
def test_captured_privileged_pods_are_refused(judge, name):
    assert set(ids(judge(specs.pod(name)).violations)) == {"gates.privileged"}
    assert judge(specs.pod(name), "gates.privileged = true").violations == []


# crun takes the last three for CAP_SYS_ADMIN.
@pytest.mark.parametrize(
    "entry", ["CAP_SYS_ADMIN", "CAP_SYS_MODULE", "CAP_SYS_RAWIO", "cap_sys_admin", "21", "0x15"]
)
@pytest.mark.parametrize("kind", ["bounding", "ambient"])
def test_a_host_capability_is_privileged(judge, entry, kind):
    spec = specs.plain()
    spec["process"]["capabilities"][kind] = [entry]
    assert where(judge(spec).violations) == [("gates.privileged", "process.capabilities")]


def test_allow_capabilities_excuses_those_alone(judge):
    policy = 'gates.allow-capabilities = "cap_sys_admin"'
    spec = specs.with_capability(specs.plain(), "CAP_SYS_ADMIN")
    assert everything(judge(spec, policy)) == []
    assert everything(judge(specs.with_capability(spec, "CAP_SYS_MODULE"), policy)) != []


def test_a_user_namespace_is_not_privileged_unless_it_is_the_hosts(judge):
    spec = specs.with_user_namespace(specs.with_capability(specs.plain(), "CAP_SYS_ADMIN"))
    assert everything(judge(spec)) == []
    spec["linux"]["namespaces"][-1]["path"] = f"/proc/{os.getpid()}/ns/user"
    assert everything(judge(spec)) == ["gates.privileged"]


def test_absent_capabilities_are_pinned_to_none(judge):
    spec = specs.plain()
    del spec["process"]["capabilities"]
    assert judge(spec).spec["process"]["capabilities"] == {}


def test_a_writable_sysfs_is_privileged_however_it_is_mounted(judge):
    spec = specs.plain()
    specs.mount_at(spec, "/sys")["options"].append("rw")
    assert everything(judge(spec)) == ["gates.privileged"]
    assert everything(judge(specs.with_bind(specs.plain(), "/sys/fs", "/s"))) == [
        "gates.privileged"
    ]
    assert everything(judge(specs.with_bind(specs.plain(), "/sys/fs", "/s", "bind", "ro"))) == []


def test_host_pid_by_omission(judge):
    assert everything(judge(specs.pod("hostpid-sandbox"))) == ["gates.host-pid"]


def test_host_pid_by_path(judge):
    spec = specs.pod("hostpid-container")
    spec["linux"]["namespaces"][0]["path"] = f"/proc/{os.getpid()}/ns/pid"
    assert where(judge(spec).violations) == [("gates.host-pid", "linux.namespaces[0].path")]


def test_an_unreadable_fact_warns_in_a_check_and_refuses_at_create(judge):
    spec = specs.pod("hostpid-container")
    spec["linux"]["namespaces"][0]["path"] = "/proc/0/ns/pid"
    assert ids(judge(spec, advisory=True).warnings) == ["host.unreadable"]
    assert ids(judge(spec).violations) == ["host.unreadable"]
