"""What containerd and CRI-O bind by themselves, with the options that their source gives it."""

import pytest

from tests.support import specs
from tests.support.findings import everything, ids
from tests.support.stand_in_host import Mounted

LISTS = "gates.allow-ro-binds = []\n"
INERT = "nosuid", "nodev", "noexec"
BLOB = f"/var/lib/containers/storage/artifacts/blobs/sha256/{'a' * 64}"


def with_the_hosts(name, kind, path, *options):
    spec = specs.with_user_namespace(specs.without_namespace(specs.captured(name), kind))
    spec["mounts"] = [one for one in spec["mounts"] if not one["destination"].startswith(path)]
    return specs.with_bind(spec, path, path, *options)


def refused(judge, spec, policy=LISTS, **facts):
    return ids(judge(spec, policy, advisory=True, **facts).found.violations)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("plain-sandbox", "rro"),
        ("plain-container", "rro"),
        ("crio1.37-plain-container", "rro"),
        ("crio1.37-sharedpid-sandbox", "ro"),
    ],
)
def test_sys_on_the_hosts_network_is_admitted_and_read_only_all_the_way(judge, name, mode):
    spec = with_the_hosts(name, "network", "/sys", "rbind", mode, *INERT)
    decision = judge(spec, LISTS, advisory=True)
    assert decision.found.violations == []
    assert "rro" in specs.mount_at(decision.spec, "/sys")["options"]
    assert refused(judge, spec, kernel="5.10") == ["gates.bind"]


@pytest.mark.parametrize(
    ("options", "own_namespaces"),
    [
        (("rbind", "rprivate", "rro", *INERT), []),  # a hostPath
        (("rbind", "rw", *INERT), []),
        (("rbind", "rro", *INERT), [{"type": "network"}]),
    ],
)
def test_any_other_bind_of_sys_needs_an_entry(judge, options, own_namespaces):
    spec = with_the_hosts("plain-container", "network", "/sys", *options)
    spec["linux"]["namespaces"] += own_namespaces
    assert refused(judge, spec) == ["gates.bind"]


@pytest.mark.parametrize(("kind", "path"), [("ipc", "/dev/mqueue"), ("pid", "/proc")])
def test_only_cri_os_sandbox_gets_the_hosts_queues_and_processes(judge, kind, path):
    policy = f"{LISTS}gates.host-pid = true\ngates.unmasked-proc-in-user-namespace = true"
    options, facts = ("rw", "rbind", *INERT), {"mounts": [Mounted("/dev/mqueue", "mqueue")]}
    sandbox = with_the_hosts("crio1.37-sharedpid-sandbox", kind, path, *options)
    assert refused(judge, sandbox, policy, **facts) == []
    container = with_the_hosts("crio1.37-plain-container", kind, path, *options)
    assert refused(judge, container, policy, **facts) == ["gates.bind"]


@pytest.mark.parametrize(("policy", "rule_id"), [("", "gates.system-binds"), (LISTS, "gates.bind")])
def test_an_artifact_is_admitted_and_a_host_path_of_it_is_not(judge, policy, rule_id):
    def pod(*options):
        return specs.with_bind(specs.captured("crio1.37-plain-container"), BLOB, "/m", *options)

    assert everything(judge(pod("bind", "ro"), policy, advisory=True)) == []
    assert refused(judge, pod("rbind", "rprivate", "ro", "bind"), policy) == [rule_id]


@pytest.mark.parametrize(("policy", "rule_id"), [("", "gates.system-binds"), (LISTS, "gates.bind")])
def test_the_fips_policy_of_its_own_image_is_admitted(judge, policy, rule_id):
    def pod(root=None):
        spec = specs.captured("crio1.37-plain-container")
        source = f"{root or spec['root']['path']}/usr/share/crypto-policies/back-ends/FIPS"
        return specs.with_bind(spec, source, "/etc/crypto-policies/back-ends", "bind", "rprivate")

    assert refused(judge, pod(), policy) == []
    assert refused(judge, pod("/var/lib/containers/storage/overlay/b/merged"), policy) == [rule_id]


def test_systemds_hierarchy_needs_only_writable_cgroups(judge):
    spec = specs.captured("crio1.37-systemd-container")
    facts = {"mounts": [Mounted("/sys/fs/cgroup/systemd", "cgroup")], "cgroups": ["systemd/tasks"]}
    assert refused(judge, spec, f"{LISTS}gates.writable-cgroups = true", **facts) == []
    assert refused(judge, spec, f"{LISTS}gates.privileged = true", **facts) == ["gates.bind"]
