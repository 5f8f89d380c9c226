import pytest

from ociwrap.base.errors import Failure
from ociwrap.oci.access import assign
from tests.support import specs
from tests.support.findings import everything, ids, where
from tests.support.stand_in_host import HOST_PID


@pytest.mark.parametrize("name", ["privileged-container", "all-caps-container"])
def test_captured_privileged_pods_are_refused(judge, name):
    assert set(ids(judge(specs.pod(name)).found.violations)) == {"gates.privileged"}
    assert judge(specs.pod(name), "gates.privileged = true").found.violations == []


# crun takes the last three for CAP_SYS_ADMIN.
@pytest.mark.parametrize(
    "entry", ["CAP_SYS_ADMIN", "CAP_SYS_MODULE", "CAP_SYS_RAWIO", "cap_sys_admin", "21", "0x15"]
)
@pytest.mark.parametrize("kind", ["bounding", "ambient"])
def test_a_host_capability_is_privileged(judge, entry, kind):
    spec = specs.plain()
    spec["process"]["capabilities"][kind] = [entry]
    assert where(judge(spec).found.violations) == [("gates.privileged", "process.capabilities")]


def test_allow_capabilities_excuses_those_alone(judge):
    policy = 'gates.allow-capabilities = "cap_sys_admin"'
    spec = specs.with_capability(specs.plain(), "CAP_SYS_ADMIN")
    assert everything(judge(spec, policy)) == []
    assert everything(judge(specs.with_capability(spec, "CAP_SYS_MODULE"), policy)) != []


def test_a_user_namespace_is_not_privileged_unless_it_is_the_hosts(judge):
    spec = specs.with_user_namespace(specs.with_capability(specs.plain(), "CAP_SYS_ADMIN"))
    assert everything(judge(spec)) == []
    spec["linux"]["namespaces"][-1]["path"] = f"/proc/{HOST_PID}/ns/user"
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
    spec["linux"]["namespaces"][0]["path"] = f"/proc/{HOST_PID}/ns/pid"
    assert where(judge(spec).found.violations) == [("gates.host-pid", "linux.namespaces[0].path")]


def test_an_unreadable_fact_warns_in_a_check_and_refuses_at_create(judge):
    spec = specs.pod("hostpid-container")
    spec["linux"]["namespaces"][0]["path"] = "/proc/0/ns/pid"
    assert ids(judge(spec, advisory=True).found.warnings) == ["host.unreadable"]
    assert ids(judge(spec).found.violations) == ["host.unreadable"]


@pytest.mark.parametrize(("kind", "name"), [("network", "net"), ("ipc", "ipc")])
def test_host_network_and_ipc_are_open_until_closed(judge, kind, name):
    omitted = specs.without_namespace(specs.plain(), kind)
    joined = specs.without_namespace(specs.plain(), kind)
    joined["linux"]["namespaces"].append({"type": kind, "path": f"/proc/{HOST_PID}/ns/{name}"})
    opened = 'gates.allow-capabilities = "NET_RAW"\n'
    closed = f"{opened}gates.host-{kind} = false"
    assert everything(judge(specs.plain(), closed)) == []
    for spec in (omitted, joined):
        assert everything(judge(spec, opened)) == []
        assert everything(judge(spec, closed)) == [f"gates.host-{kind}"]


def test_a_container_needs_a_mount_namespace_of_its_own(judge):
    spec = specs.without_namespace(specs.plain(), "mount")
    assert everything(judge(spec)) == ["gates.host-mount"]
    spec["linux"]["namespaces"].append({"type": "mount", "path": "/proc/1/ns/mnt"})
    assert everything(judge(spec)) == ["gates.host-mount"]


@pytest.mark.parametrize("name", ["", "a", "0_a.b-c", "a" * 64])
def test_valid_hostnames(judge, name):
    assert everything(judge(specs.plain() | {"hostname": name})) == []


@pytest.mark.parametrize("name", ["-a", "a b", "a\n", "caf\u00e9", "$(x)", "a" * 65])
def test_invalid_hostnames(judge, name):
    assert everything(judge(specs.plain() | {"hostname": name})) == ["gates.invalid-hostname"]


LEAST = "gates = { min-uid = 1000, min-gid = 100 }\n"


@pytest.mark.parametrize(
    ("user", "fields"),
    [
        ({"uid": 1000, "gid": 100, "additionalGids": [100]}, []),
        ({"uid": 999, "gid": 100}, ["uid"]),
        ({"uid": 2**32 - 1, "gid": 100}, ["uid"]),
        ({"uid": 1000, "gid": 100, "additionalGids": [200, 6]}, ["additionalGids[1]"]),
        (None, ["uid", "gid"]),
    ],
)
def test_the_least_uid_and_gid(judge, user, fields):
    spec = specs.plain()
    spec["process"]["user"] = user
    paths = [
        found.path for found in judge(spec, LEAST + "force.additional-gids = 44").found.violations
    ]
    assert paths == [f"process.user.{field}" for field in fields]


def test_ids_are_judged_as_the_host_sees_them(judge):
    assert everything(judge(specs.with_user_namespace(specs.plain()), LEAST)) == []
    spec = specs.with_user_namespace(specs.plain())
    spec["process"]["user"] = {"uid": 70000, "gid": 70000}
    spec["linux"]["uidMappings"].append({"containerID": 70000, "hostID": 0, "size": 1})
    assert [found.message for found in judge(spec, LEAST).found.violations] == [
        "uid 70000, which is 0 on the host, is below 1000",
        "gid 70000 stands for no gid of the host",
    ]


def test_a_sandbox_gets_the_least_uid_of_any_of_its_containers(judge):
    policy = 'gates.min-uid = 9\n[[rule]]\nname = "r"\nmatch.container = "x"\ngates.min-uid = 0'
    assert everything(judge(specs.pod("plain-sandbox"), policy)) == []
    assert everything(judge(specs.pod(), policy)) == ["gates.min-uid"]


def changed(path, value):
    spec = specs.plain()
    assign(spec, path, value)
    return spec


def with_mount(kind, destination="/m"):
    spec = specs.plain()
    spec["mounts"].append({"destination": destination, "type": kind, "source": kind})
    return spec


@pytest.mark.parametrize(
    ("spec", "rule"),
    [
        (changed("hooks.poststop", [{"path": "/opt/hook"}]), "gates.hook"),
        (changed("linux.netDevices", {"eth1": {}}), "gates.net-device"),
        (changed("linux.sysctl", {"net/core/somaxconn": "1"}), "gates.sysctl"),
        (with_mount("overlay"), "gates.mount-type"),
        (with_mount("proc"), "gates.unmasked-proc"),
        (specs.with_bind(specs.plain(), "/proc/sys", "/p", "bind", "ro"), "gates.unmasked-proc"),
        (changed("linux.readonlyPaths", []), "gates.unmasked-proc"),
        (changed("linux.maskedPaths", ["/proc/kcore2"]), "gates.unmasked-proc"),
        (changed("linux.rootfsPropagation", "rshared"), "gates.shared-mounts"),
        (specs.with_bind(specs.plain(), "/srv", "/u", "rbind", "rshared"), "gates.shared-mounts"),
    ],
)
def test_gates_that_default_leaves_open_and_knative_closes(judge, spec, rule):
    assert everything(judge(spec)) == []
    assert ids(judge(spec, 'extends = "knative"').found.violations) == [rule]


@pytest.mark.parametrize(
    ("program", "is_allowed"),
    [("/opt/hooks/a", True), ("/opt/hooks2/a", False), ("/opt/hooks/../../bin/sh", False)],
)
def test_allow_hooks(judge, program, is_allowed):
    spec = changed("hooks.createRuntime", [{"path": program}])
    policy = (
        'gates.allow-hooks = "/opt/hooks/"\nforce.hooks = { stage = "poststop", path = "/bin/sh" }'
    )
    assert ids(judge(spec, policy).found.violations) == ([] if is_allowed else ["gates.hook"])


def test_resetting_an_allow_list_closes_it(judge):
    spec = changed("linux.netDevices", {"eth1": {}})
    assert everything(judge(spec, 'reset = "gates.allow-net-devices"')) == ["gates.net-device"]


@pytest.mark.parametrize(
    "name",
    ["org.systemd.property.DeviceAllow", "run.oci.hooks.stdout", "org.criu.config", "bundle"],
)
def test_annotations_that_instruct_the_runtime(judge, name):
    spec = changed("annotations", {name: "x", "org.systemd.property.TimeoutStopUSec": "1"})
    assert everything(judge(spec)) == ["gates.runtime-annotation"]
    assert everything(judge(spec, 'extends = "nvidia"')) == []


def test_a_second_entry_for_a_namespace_is_not_left_unjudged(judge):
    spec = specs.plain()
    spec["linux"]["namespaces"].append({"type": "network", "path": "/proc/1/ns/net"})
    with pytest.raises(Failure, match=r"linux.namespaces\[5\] repeats network"):
        judge(spec)


def test_a_rule_for_some_containers_can_close_what_only_the_sandbox_shows(judge):
    spec = specs.pod("plain-sandbox")
    spec["linux"]["sysctl"] = {"net.ipv4.ip_forward": "1"}
    policy = '[[rule]]\nname = "r"\nunless.container = "x"\ngates.allow-sysctls = "net/core/*"'
    assert everything(judge(spec, policy)) == ["gates.sysctl"]


def test_podman_5s_own_annotations_are_admitted(judge):
    assert judge(specs.captured("podman5.8-root-plain"), advisory=True).found.violations == []
