"""Binds that reach sysfs, cgroups or /proc, by their source or by what is mounted below it."""

import pytest

from tests.support import specs
from tests.support.findings import everything, ids
from tests.support.stand_in_host import Mounted

RO, RW = ("rbind", "rprivate", "ro"), ("rbind", "rprivate", "rw")
ONLY_PROC = "gates = { system-binds = true, unmasked-proc = false }"
UIO = "/sys/devices/pci0000:00/0000:00:05.0"


@pytest.fixture
def data(tmp_path):
    """A directory that does not hold the policy."""
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def bound(source, *options):
    return specs.with_bind(specs.pod(), source, "/m", *options)


def remedies(decision):
    return [str(finding.remedy) for finding in decision.found.violations]


@pytest.mark.parametrize("policy", ["", 'extends = "knative"'])
@pytest.mark.parametrize("runtime", ["runc", "crun", None])
def test_a_read_only_bind_of_sys_becomes_read_only_all_the_way_down(judge, policy, runtime):
    decision = judge(bound("/sys", *RO), policy, advisory=True, runtime=runtime)
    assert decision.found.violations == [] and "gates.read-only-bind" in everything(decision)
    assert specs.mount_at(decision.spec, "/m")["options"] == [*RO, "rro"]


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"kernel": "5.10.0-28-amd64"}, "Linux 5.10.0-28-amd64 is older than 5.12"),
        ({"runtime": "runc-1.0"}, "/usr/bin/runc-1.0 lacks the option rro"),
        ({"runtime": "crun-1.3"}, "/usr/bin/crun-1.3 lacks the option rro"),
    ],
)
@pytest.mark.parametrize("options", [RO, (*RO, "rro"), ("rbind", "rro")])
def test_where_that_cannot_be_done_the_gate_applies(judge, facts, cause, options):
    [violation] = judge(bound("/sys", *options), **facts).found.violations
    assert violation.rule_id == "gates.privileged" and violation.message.endswith(cause)


@pytest.mark.parametrize("kind", ["sysfs", "cgroup", "cgroup2"])
@pytest.mark.parametrize(
    ("below", "options", "found"),
    [
        ("rw", RO, ["gates.read-only-bind"]),
        ("rw", RW, ["gates.privileged"]),
        ("rw", (*RO, "rro"), []),
        ("rw", (*RO, "rro", "rrw"), ["gates.privileged"]),
        ("rw", ("bind", "rw"), []),
        ("ro", RO, []),
        ("ro", RW, []),
        ("ro", (*RO, "rrw"), ["gates.privileged"]),
    ],
)
def test_only_what_would_be_writable_counts(judge, data, kind, below, options, found):
    mounts = [Mounted(data / "a b/c", kind, below)]
    assert everything(judge(bound(data, *options), mounts=mounts)) == found


@pytest.mark.parametrize(("runtime", "found"), [("runc", []), ("crun", ["gates.privileged"])])
def test_under_crun_a_recursive_propagation_makes_the_bind_recursive(judge, data, runtime, found):
    spec, mounts = bound(data, "bind", "rprivate"), [Mounted(data / "a", "cgroup2")]
    assert everything(judge(spec, mounts=mounts, runtime=runtime)) == found


def test_a_sub_path_of_a_cgroup_is_known_by_its_filesystem(judge):
    source = "/kubelet/pods/a/volume-subpaths/v/main/0"
    assert everything(judge(bound(source), mounts=[Mounted(source, "cgroup2")])) == [
        "gates.privileged"
    ]


def test_a_remount_cannot_make_an_earlier_mount_writable(judge):
    spec = specs.with_bind(specs.pod(), "/srv", "/sys/fs/cgroup", "bind", "remount", "rw")
    assert everything(judge(spec)) == ["gates.privileged"]


@pytest.mark.parametrize(("host_id", "found"), [(100000, []), (0, ["gates.privileged"])])
def test_a_user_namespace_is_no_guard_if_its_root_is_the_hosts(judge, host_id, found):
    assert everything(judge(specs.with_user_namespace(bound("/sys", *RW), host_id))) == found


def test_an_open_gate_leaves_the_bind_alone(judge):
    assert everything(judge(bound("/sys", *RO), "gates.privileged = true")) == []


def test_a_devices_own_directory_needs_no_open_gate(judge):
    allow = f'gates.allow-sysfs-binds = ["{UIO}"]'
    assert remedies(judge(bound(UIO, *RW))) == [allow]
    assert everything(judge(bound(f"{UIO}/uio/uio0", *RW), allow)) == []
    for other in (UIO + "0", "/sys/devices"):
        assert everything(judge(bound(other, *RW), allow)) == ["gates.privileged"]


def test_an_entry_may_name_the_directory_by_its_link(judge):
    policy = 'gates.allow-sysfs-binds = "/sys/class/uio/uio*"'
    assert everything(judge(bound("/sys/class/uio/uio0", *RW), policy)) == []
    for entry in (policy, 'gates.allow-sysfs-binds = "/sys/class/uio/uio0/subsystem"'):
        assert everything(judge(bound("/sys/class/uio", *RW), entry)) == ["gates.privileged"]


@pytest.mark.parametrize("source", ["/sys", "/sys/fs/cgroup"])
def test_no_entry_covers_a_cgroup(judge, source):
    decision = judge(bound(source, *RW), 'gates.allow-sysfs-binds = "/sys"')
    assert remedies(decision) == ["gates.writable-cgroups = true"]


@pytest.mark.parametrize("name", ["podman5.8-root-build", "crio1.37-systemd-container"])
def test_builds_and_systemd_images_need_only_writable_cgroups(judge, name):
    mounts = [Mounted("/sys/fs/cgroup/systemd", "cgroup")]
    facts = {"advisory": True, "mounts": mounts, "cgroups": ["systemd/tasks"]}
    assert remedies(judge(specs.captured(name), **facts)) == ["gates.writable-cgroups = true"]
    assert remedies(judge(specs.captured(name), "gates.writable-cgroups = true", **facts)) == []


def test_writable_cgroups_open_nothing_else(judge):
    policy = "gates.writable-cgroups = true"
    assert remedies(judge(bound("/sys", *RW), policy)) == ['gates.allow-sysfs-binds = ["/sys"]']
    assert judge(specs.pod("privileged-container"), policy, advisory=True).found.violations
    assert "rro" in specs.mount_at(judge(bound("/sys/fs", *RO), policy).spec, "/m")["options"]


def test_a_node_in_a_user_namespace_owns_its_cgroups_and_is_still_judged(judge):
    decision = judge(specs.captured("podman5.8-root-build"), advisory=True, rootless=True)
    assert remedies(decision) == ["gates.writable-cgroups = true"]


@pytest.mark.parametrize(("options", "found"), [(RO, ["gates.unmasked-proc"]), (("bind",), [])])
def test_a_proc_below_a_bind_is_unmasked(judge, data, options, found):
    mounts = [Mounted(data / "jail/proc", "proc")]
    decision = judge(bound(data, *options), ONLY_PROC, mounts=mounts)
    assert ids(decision.found.violations) == found


def test_opening_the_gate_refuses_nothing_more(judge):
    for gate in ("false", "true"):
        policy = f'gates = {{ privileged = {gate}, allow-ro-binds = "/sys" }}'
        assert everything(judge(bound("/sys", *RO), policy)) == ["gates.read-only-bind"]


SUB_PATH = "pods/other/volume-subpaths/v/main/0"


@pytest.mark.parametrize("kind", ["sysfs", "cgroup2", "proc"])
def test_one_pods_sub_path_is_masked_in_anothers_bind_and_refuses_nothing(judge, data, kind):
    mounts = [Mounted(data / SUB_PATH, kind)]
    decision = judge(bound(data, "rbind", "rslave"), ONLY_PROC, mounts=mounts)
    assert everything(decision) == ["gates.sub-path"]
    assert decision.spec["linux"]["maskedPaths"][-1] == f"/m/{SUB_PATH}"


def test_nor_does_it_cost_a_privileged_pod_its_shared_bind(judge, data):
    spec, mounts = bound(data, "rbind", "rshared"), [Mounted(data / SUB_PATH, "devpts")]
    assert judge(spec, "gates.privileged = true", mounts=mounts).spec == spec
    assert ids(judge(spec, mounts=mounts).found.edits) == ["devices.bind"]
