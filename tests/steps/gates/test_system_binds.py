"""gates.system-binds: what it refuses, what it leaves alone, and how it finds a node's places."""

import pytest

from tests.support import cdi_files, kubelet, specs
from tests.support.findings import everything, ids
from tests.support.stand_in_host import Mounted

RO, RW = ("rbind", "rprivate", "ro"), ("rbind", "rprivate", "rw")
REFUSED = ["gates.system-binds"]
K3S, MICROK8S = "/var/lib/rancher/k3s/storage", "/var/snap/microk8s/common/default-storage"
OTHER_POD = "pods/11111111-2222-3333-4444-555555555555"
ID = "a" * 64


def bound(source, options=RW, spec=None):
    return specs.with_bind(spec or specs.pod(), source, "/m", *options)


def verdicts(judge, source, policy="", **facts):
    """Say which of reading and writing are admitted."""
    decisions = (judge(bound(source, options), policy, **facts) for options in (RO, RW))
    found = [ids(decision.found.violations) for decision in decisions]
    assert all(one in ([], REFUSED) for one in found)
    return "".join(letter for letter, one in zip("rw", found, strict=True) if not one)


@pytest.mark.parametrize(
    "source",
    """
    /run /var/run /root /root/.ssh /etc /etc/kubernetes /etc/kubernetes/pki/ca.key /etc/shadow /var
    /var/lib /var/lib/kubelet /var/lib/kubelet/pod-resources /var/lib/containerd /var/lib/docker
    /run/containerd/containerd.sock /var/run/docker.sock /run/crio/crio.sock /run/nri/nri.sock
    /run/k3s/containerd /run/systemd/private /run/dbus /var/log /var/log/pods /var/log/containers
    /var/log/journal /var/log/ociwrap /run/ociwrap /proc /proc/1 /home /home/a/.ssh /tmp
    /var/lib/rancher/k3s/server/token /var/lib/rancher/k3s/storage /run/stand-in
    /var/lib/docker/volumes/a/_data /home/ubuntu /etc/ssl/private /etc/pki/tls/private/a.key
    """.split(),  # noqa: SIM905
)
def test_these_may_not_even_be_read(judge, source):
    assert verdicts(judge, source, files={"/run/docker.sock": ""}) == ""


@pytest.mark.parametrize(
    "source",
    """
    /usr /usr/local/bin /bin /lib/modules /boot /opt /opt/cni/bin /etc/cron.d /etc/ociwrap /etc/cdi
    /run/cdi /run/nvidia /run/nvidia/driver/usr/lib /home/kubernetes/bin/nvidia /opt/stand-in/bin
    /etc/localtime /etc/os-release /etc/machine-id /etc/ssl/certs /etc/ssl /etc/pki /proc/meminfo
    /usr/share/ca-certificates /run/systemd/resolve/resolv.conf /run/tmpfiles.d /run/udev/data
    /etc/ociwrap/off
    """.split(),  # noqa: SIM905
)
def test_these_may_be_read(judge, source):
    assert verdicts(judge, source) == "r"
    assert everything(judge(bound(source, RO))) == []


@pytest.mark.parametrize(
    "source",
    f"""
    /srv /data /mnt/disks/ssd1 /opt/models /home/data /var/lib/mysql /var/log/shop /tmp/cache
    /run/datadog /run/spire/sockets /run/nvidia/mps /run/nvidia-persistenced/socket /etcd
    /run/systemd/journal/dev-log /home/a/.cache/huggingface /var/lib/kubelet2
    {K3S}/pvc-1_team-a_data {K3S}/pvc-1_team-a_data/a {K3S}/pvc-1 {K3S}/team-a/data
    {MICROK8S}/team-a-data-pvc-1 /opt/local-path-provisioner/pvc-1_team-a_data
    """.split(),
)
def test_these_are_data_and_are_left_as_they_are(judge, source):
    assert everything(judge(bound(source))) == []


@pytest.mark.parametrize(
    "source",
    [f"{K3S}/pvc-1_team-b_a", f"{MICROK8S}/team-b-a-pvc-1", "/opt/local-path-provisioner"],
)
def test_another_namespaces_claim_is_not_data(judge, source):
    assert verdicts(judge, source) == ""


def test_the_remedy_is_one_narrow_entry(judge):
    [violation] = judge(bound("/var/log", RO)).found.violations
    assert str(violation.remedy) == 'gates.allow-system-binds = ["/var/log:ro"]'
    assert violation.remedy.as_root and "(/var/log/pods)" in violation.message
    policy = 'gates.allow-system-binds = ["/var/log:ro", "/opt/cni/bin:rw", "/var/run/c*:ro"]'
    found = [verdicts(judge, one, policy) for one in ("/var/log/pods", "/opt/cni/bin", "/var")]
    assert found == ["r", "rw", ""] and verdicts(judge, "/srv", policy) == "rw"


@pytest.mark.parametrize(("source", "is_enough"), [("/etc/localtime", True), ("/root", False)])
def test_an_author_is_told_where_read_only_would_do(judge, source, is_enough):
    [violation] = judge(bound(source)).found.violations
    assert violation.message.endswith("; mount it read-only") == is_enough


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('system-binds = ["/var/log:ro"]', "must be true or false"),
        ("allow-system-binds = true", "the switch is gates.system-binds"),
        ('allow-system-binds = { "/var/log" = "ro" }', "a list such as"),
        ('allow-system-binds = "/var/log:/host/log:ro"', "takes no destination"),
    ],
)
def test_slips_in_the_two_keys(wrapper, line, words):
    wrapper.set_policy(f"gates.{line}")
    assert words in wrapper("policy", "check").stdout


def test_an_entry_may_name_its_place_through_a_link(judge):
    facts = {"files": {"/data/log/pods/a": ""}, "links": {"/var/log": "/data/log"}}
    assert verdicts(judge, "/var/log", **facts) == verdicts(judge, "/data", **facts) == ""
    assert verdicts(judge, "/var/log", 'gates.allow-system-binds = "/var/log:ro"', **facts) == "r"


@pytest.mark.parametrize(
    "policy",
    [
        "gates.system-binds = true",
        "gates.privileged = true",
        'gates.allow-rw-binds = "/etc"',
        'extends = "nvidia"',
    ],
)
def test_what_a_policy_has_opened_stays_open(judge, policy):
    assert everything(judge(bound("/etc"), policy)) == []


def test_a_bind_lists_remedy_is_marked_by_the_same_places(judge):
    def is_marked(source):
        violations = judge(bound(source), 'extends = "pss-baseline"').found.violations
        [violation] = [one for one in violations if one.rule_id == "gates.bind"]
        return violation.remedy.as_root

    own_claim, kubelet = f"{K3S}/pvc-1_team-a_a", "/var/lib/lab/run/kubelet"
    assert list(map(is_marked, ["/run", kubelet, "/srv", own_claim])) == [True, True, False, False]


@pytest.mark.parametrize(
    ("policy", "source", "admitted"),
    [
        ("", "POLICY", "r"),
        ('defaults.seccomp = "/srv/a/seccomp.json"', "/srv/a", "r"),
        ('force.hooks = { stage = "poststop", path = "/srv/a/b", optional = true }', "/srv/a", "r"),
        ('cdi.spec-dirs = "/srv/a"', "/srv/a/b.json", "r"),
        ('nvidia.driver-root = "/srv/a"', "/srv/a/lib", "r"),
        ('nvidia.driver-root = "/"', "/srv/a", "rw"),
        ('audit.file = "/srv/a/log"', "/srv/a", ""),
        ('defaults.mounts = "/srv/a/b:/b:optional"', "/srv/a", "r"),
        ('defaults.mounts = "/srv/a/b:/b:optional"', "/srv/a/b", "rw"),
    ],
)
def test_all_that_a_policy_trusts_for_anyone(judge, tmp_path, policy, source, admitted):
    rule = f'[[rule]]\nname = "others"\nmatch.namespace = "others"\n{policy}'
    assert verdicts(judge, source.replace("POLICY", str(tmp_path)), rule) == admitted


@pytest.mark.parametrize(
    ("facts", "source"),
    [
        ({}, "/var/lib/lab/run/kubelet/pki"),  # as the pod's own files show
        ({"mounts": [Mounted(f"/k/{OTHER_POD}/volumes/kubernetes.io~secret/a")]}, "/k"),
        ({"bundle": f"/state/io.containerd.runtime.v2.task/k8s.io/{ID}"}, "/state/a"),
        ({"links": {"/var/lib/containerd": "../../data/c"}}, "/data"),
        ({"links": {"/var/log/containers/a.log": "/logs/a_b_c/main/0.log"}}, "/logs"),
        ({"mounts": [Mounted("/var/lib/kubelet", root="/data/k", filesystem="8:1")]}, "/data"),
        ({"mounts": [Mounted("/var/lib/kubelet", root="/data/k", filesystem="8:1")]}, "/data/k/a"),
        ({"mounts": [Mounted("/srv/a/b", root="/etc", filesystem="8:1")]}, "/srv/a"),
        ({"mounts": [Mounted("/srv/jail/proc", "proc")]}, "/srv"),
        ({"files": {"/etc/passwd": "a:x:1000:1000::/home/a:/bin/bash\n"}}, "/home/a"),
        ({"files": {"/etc/ssl/private/a.key": ""}}, "/etc/ssl"),
        ({"files": {"/srv/docker.sock": ""}}, "/srv/docker.sock"),
    ],
)
def test_places_that_only_the_node_shows(judge, facts, source):
    for options in (RO, RW):
        decision = judge(bound(source, options), **facts)
        assert "gates.system-binds" in ids(decision.found.violations)
    assert "gates.system-binds" not in ids(judge(bound("/other"), **facts).found.violations)


def test_a_link_on_the_way_to_a_place_cannot_be_replaced(judge):
    links = {"/etc/ociwrap": "/srv/a/link", "/srv/a/link": "/elsewhere"}
    assert verdicts(judge, "/srv/a", links=links) == "r"


@pytest.mark.parametrize(
    "point",
    [f"/var/lib/kubelet/{OTHER_POD}/volume-subpaths/v/main/0", "/var/lib/docker/volumes/a/_data"],
)
def test_data_stays_data_while_another_container_has_it_as_a_volume(judge, point):
    mounts = [Mounted(point, root="/srv/a", filesystem="8:1")]
    assert verdicts(judge, "/srv", mounts=mounts) == "rw"


def test_a_second_view_of_the_root_makes_no_data_a_secret(judge):
    mounts = [Mounted("/root/chroot", filesystem="8:1"), Mounted("/host", filesystem="8:1")]
    assert [verdicts(judge, one, mounts=mounts) for one in ("/srv", "/host/root")] == ["rw", ""]


def test_what_may_only_be_read_is_read_only_all_the_way_down_and_stays_so(judge):
    spec, mounts = bound("/usr", ("rbind", "rslave", "ro")), [Mounted("/usr/local", "ext4")]
    decision = judge(spec, mounts=mounts)
    assert everything(decision) == ["binds.private", "gates.read-only-bind"]
    assert specs.mount_at(decision.spec, "/m")["options"] == ["rbind", "ro", "rprivate", "rro"]
    assert ids(judge(spec, mounts=mounts, kernel="5.10").found.violations) == REFUSED
    granted = judge(spec, 'gates.allow-system-binds = "/usr:ro"', mounts=mounts)
    assert specs.mount_at(granted.spec, "/m")["options"] == ["rbind", "rslave", "ro", "rro"]


def test_a_later_mount_does_not_reach_a_read_only_sys_but_does_reach_data(judge):
    options = ("rbind", "rslave", "ro")
    assert "binds.private" in everything(judge(bound("/sys", options)))
    assert everything(judge(bound("/srv", options), mounts=[Mounted("/srv/a")])) == []


@pytest.mark.parametrize(
    ("below", "is_own"),
    [
        ("volumes/kubernetes.io~empty-dir/a", True),
        ("volumes/kubernetes.io~csi/a/mount", True),
        ("volumes/kubernetes.io~csi/a", False),
        ("volumes/kubernetes.io~empty-dir/a/link", False),
        ("volumes", False),
        ("", False),
    ],
)
def test_of_the_pods_directory_only_what_the_kubelet_binds_is_its_own(judge, below, is_own):
    source = f"{specs.pods_directory(specs.pod())}/{below}"
    assert verdicts(judge, source) == ("rw" if is_own else "")


def test_a_path_that_is_named_like_its_own_is_not(judge):
    spec = specs.pod()
    uid, sandbox = (spec["annotations"][specs.CRI + name] for name in ("sandbox-uid", "sandbox-id"))
    forged = judge(bound(f"/etc/cron.d/pods/{uid}/volumes/a/b"))
    assert "mounts[11]" in [one.path for one in forged.found.violations]
    state = "/var/lib/lab/run/state"
    bundle = f"{state}/io.containerd.runtime.v2.task/k8s.io/{ID}"
    links = {f"{bundle}/work": f"/var/lib/lab/run/containerd/io.containerd.runtime.v2.task/{ID}"}
    assert everything(judge(spec, bundle=bundle, links=links)) == []
    for source in (f"/etc/cron.d/{sandbox}/shm", f"/run/containerd/runc/{sandbox}/state.json"):
        assert ids(judge(bound(source), bundle=bundle, links=links).found.violations) == REFUSED


@pytest.mark.parametrize(
    "source",
    [
        "/var/lib/docker/volumes/a/_data",
        "/var/lib/containers/storage/volumes/a/_data/b",
        "/var/lib/nerdctl/1935db59/volumes/default/a/_data",
        f"/var/lib/docker/containers/{ID}/resolv.conf",
        f"/run/containers/storage/overlay-containers/{ID}/userdata/hosts",
        f"/var/lib/docker/plugins/{ID}/propagated-mount/a",
    ],
)
def test_outside_kubernetes_an_engines_own_binds_are_admitted(judge, source):
    assert everything(judge(bound(source, spec=specs.plain()))) == []
    assert verdicts(judge, source) == ""


def test_a_pod_that_is_known_only_by_its_cgroup_keeps_its_own_files(judge):
    assert everything(judge(specs.pod(), "kubernetes = false")) == []
    other = bound(f"/var/lib/kubelet/{OTHER_POD}/etc-hosts")
    assert ids(judge(other, "kubernetes = false").found.violations) == REFUSED


def test_the_drivers_socket_may_be_bound_writable(judge):
    socket = "/run/nvidia/driver/run/nvidia-persistenced/socket"
    assert everything(judge(bound(socket), files={socket: ""})) == []


def test_a_cdi_devices_mount_is_admitted_and_a_host_path_like_it_is_not(judge, tmp_path):
    source, options = "/var/lib/kubelet/plugins/a/pipe", ("rw", "nosuid", "bind")
    mount = {"hostPath": source, "containerPath": "/m", "options": list(options)}
    edits = {"mounts": [mount], "deviceNodes": [{"path": "/dev/fuse"}]}
    cdi_files.write(tmp_path / "cdi/a.json", cdi_files.document(edits))

    def found(options, has_node):
        spec = bound(source, options)
        if has_node:
            specs.with_device(spec, "/dev/fuse", "c", 10, 229)
        return everything(judge(spec, f'cdi.spec-dirs = "{tmp_path}/cdi"'))

    assert [found(options, True), found(options, False), found(RW, True)] == [[], REFUSED, REFUSED]


@pytest.mark.parametrize(
    ("change", "is_read_only", "admitted"),
    [
        ({}, False, "rw"),
        ({}, True, "r"),
        ({"ContainerName": "other"}, False, ""),
        ({"PodUID": "other"}, False, ""),
        ({"AllocResp": "EoA="}, False, ""),
    ],
)
def test_so_is_what_a_device_plugin_gave_this_container(judge, change, is_read_only, admitted):
    source = "/var/lib/kubelet/device-plugins/" + "a" * 120
    mount = {"container_path": "/m", "host_path": source, "read_only": is_read_only}
    entry = kubelet.entry(specs.pod(), {"envs": {"A": "b"}, "mounts": [mount]}, **change)
    files = {kubelet.CHECKPOINT: kubelet.checkpoint(entry)}
    assert verdicts(judge, source, files=files) == admitted


def test_a_link_to_the_kernels_files_is_replaced_by_its_target(judge):
    decision = judge(bound("/srv/link", ("bind", "ro")), links={"/srv/link": "/sys"})
    assert everything(decision) == ["binds.source"]
    assert specs.mount_at(decision.spec, "/m")["source"] == "/sys"


def test_the_gate_on_cgroups_is_enough_for_their_tmpfs_too(judge):
    mounts = [Mounted("/sys/fs/cgroup", "tmpfs"), Mounted("/sys/fs/cgroup/memory", "cgroup")]
    policy = "gates.writable-cgroups = true"
    assert everything(judge(bound("/sys/fs/cgroup"), policy, mounts=mounts)) == []
