"""What a policy does to bundles that were captured from CRI-O 1.37."""

import pytest

from ociwrap.oci.bundle import Bundle
from tests.support import specs
from tests.support.findings import ids

SYSCTLS = 'defaults.sysctls = ["net.core.somaxconn=9", "net.ipv4.tcp_keepalive_time=9"]\n'
SANDBOX_ID = "io.kubernetes.cri-o.SandboxID"


@pytest.fixture
def in_storage(tmp_path):
    """The facts of a container whose bundle lies beside that of its pod's sandbox."""

    def in_storage(spec, sysctls):
        sandbox = specs.captured("crio1.37-sharedpid-sandbox")
        sandbox["linux"]["sysctl"] = sysctls
        (directory := tmp_path / spec["annotations"][SANDBOX_ID] / "userdata").mkdir(parents=True)
        specs.write_bundle(directory, sandbox)
        return {"bundle": tmp_path / "container/userdata", "advisory": True}

    return in_storage


def test_what_is_the_whole_pods_is_not_left_to_a_sandbox(judge, in_storage):
    spec = specs.captured("crio1.37-plain-container")
    facts = in_storage(spec, {"net.core.somaxconn": "1"})
    decision = judge(spec, f"{SYSCTLS}network.mtu = 1400", **facts)
    assert ids(decision.found.edits) == ["defaults.sysctls", "network.hook"]
    assert decision.spec["linux"]["sysctl"] == {"net.ipv4.tcp_keepalive_time": "9"}


def test_the_pods_own_sysctls_are_judged(judge, in_storage):
    spec = specs.captured("crio1.37-plain-container")
    facts = in_storage(spec, {"net.core.somaxconn": "1"})
    assert ids(judge(spec, "gates.allow-sysctls = []", **facts).found.violations) == [
        "gates.sysctl"
    ]


@pytest.mark.parametrize("policy", [SYSCTLS, "gates.allow-sysctls = []"])
def test_with_no_record_of_the_pods_sysctls_it_says_so(judge, policy):
    decision = judge(specs.captured("crio1.37-plain-container"), policy, advisory=True)
    assert decision.found.edits == [] and "engine.unsupported" in ids(decision.found.warnings)


@pytest.mark.parametrize(
    ("annotations", "paths"),
    [
        ({}, ["/dev/fuse"]),
        ({"devices.crio.io": "/dev/fuse"}, []),
        ({"io.kubernetes.cri-o.Devices": "/dev/a,/dev/b:/dev/fuse:rw"}, []),
    ],
)
def test_a_device_is_kept_if_the_kubelet_gave_it_and_not_if_the_author_did(
    judge, annotations, paths
):
    spec = specs.captured("crio1.37-device-container")
    spec["annotations"] |= annotations
    assert specs.node_paths(judge(spec, advisory=True).spec) == paths


def test_a_sandbox_gets_no_workloads_defaults_and_is_masked_where_that_is_demanded(judge):
    policy = 'extends = "knative"\ndefaults.env.TZ = "UTC"'
    decision = judge(specs.captured("crio1.37-sharedpid-sandbox"), policy, advisory=True)
    assert (decision.found.violations, set(ids(decision.found.edits))) == (
        [],
        {"gates.unmasked-proc"},
    )
    assert "/proc/sysrq-trigger" in decision.spec["linux"]["readonlyPaths"]


def test_the_bind_lists_spare_the_pods_own_files(judge):
    spec = specs.with_bind(specs.captured("crio1.37-plain-container"), "/etc", "/host")
    identity = spec["annotations"]["io.kubernetes.cri-o.ContainerID"]
    decision = judge(spec, "gates.allow-ro-binds = []", advisory=True, container_id=identity)
    assert [finding.message for finding in decision.found.violations] == [
        "binds the host's /etc writable"
    ]


def test_a_sysctl_that_the_policy_gave_the_sandbox_is_not_held_against_the_pod(
    judge, in_storage, tmp_path
):
    spec = specs.captured("crio1.37-plain-container")
    facts = in_storage(spec, {})
    sandbox = Bundle(str(tmp_path / spec["annotations"][SANDBOX_ID] / "userdata"))
    sandbox.write({"linux": {"sysctl": {"net.core.somaxconn": "9"}}})
    assert judge(spec, "gates.allow-sysctls = []", **facts).found.violations == []


def test_the_pods_shm_is_resized(judge):
    decision = judge(
        specs.captured("crio1.37-plain-container"), 'force.shm-size = "96m"', advisory=True
    )
    assert ids(decision.found.edits) == ["force.shm-size"]


def test_its_sandbox_is_always_root_and_so_only_containers_have_a_least_uid(judge):
    def is_refused(name):
        violations = judge(
            specs.captured(name), "gates.min-uid = 1", advisory=True
        ).found.violations
        return "gates.min-uid" in [violation.rule_id for violation in violations]

    assert not is_refused("crio1.37-sharedpid-sandbox")
    assert is_refused("crio1.37-plain-container") and is_refused("plain-sandbox")


def test_its_sandboxs_proc_is_masked_by_default_too(judge):
    spec = specs.captured("crio1.37-sharedpid-sandbox")
    assert "/proc/sys" in judge(spec, advisory=True).spec["linux"]["readonlyPaths"]
    assert judge(spec, "gates.privileged = true", advisory=True).spec == spec
