"""Findings point into the manifest, and what it leaves open is reported and never guessed."""

import json

import pytest

from ociwrap.judge.run import judge_config
from tests.support import specs
from tests.support.findings import where
from tests.support.manifests import pod, pod_text, with_host_path
from tests.support.programs import PROJECT
from tests.support.stand_in_host import Mounted

MAIN = "spec.containers[0]"


def open_points(report):
    return [found.path for found in report.sections["not judged"]]


def test_findings_point_into_the_manifest(check):
    def container(name, **context):
        return {"name": name, "image": "elsewhere/a", "securityContext": context}

    text = pod_text(
        {"securityContext": {"privileged": True}, "resources": {"limits": {"memory": "2Gi"}}},
        initContainers=[container("init", runAsUser=5), container("side", runAsUser=10)],
        ephemeralContainers=[container("debug", capabilities={"add": ["SYS_ADMIN"]})],
        securityContext={"runAsUser": 10, "sysctls": [{"name": "kernel.msgmax", "value": "1"}]},
        hostIPC=True,
    )
    policy = """
        devices.on-violation = "keep"
        gates = { min-uid = 10, allow-sysctls = "net.*" }
        [[rule]]
        name = "main"
        match.container = "main"
        gates.host-ipc = false
        ceilings = { memory = "1g", on-violation = "refuse" }
        [[rule]]
        name = "side"
        match = { container = "side", image = "*/elsewhere/*" }
        refuse = "no"
    """
    assert {
        r.origin.container: set(where(r.case.found.violations)) for r in check(text, policy)
    } == {
        None: {
            ("gates.sysctl", "spec.securityContext.sysctls"),
            ("gates.privileged", f"{MAIN}.securityContext.privileged"),
        },
        "init": {("gates.min-uid", "spec.initContainers[0].securityContext.runAsUser")},
        "side": {("rule.refuse", "spec.initContainers[1].image")},
        "main": {
            ("gates.privileged", f"{MAIN}.securityContext.privileged"),
            ("gates.host-ipc", "spec.hostIPC"),
            ("ceilings.memory", f"{MAIN}.resources.limits.memory"),
        },
        "debug": {("gates.privileged", "spec.ephemeralContainers[0].securityContext.capabilities")},
    }


@pytest.mark.parametrize(
    ("main", "fields", "policy", "points"),
    [
        ({}, {}, "", []),
        ({}, {}, "gates.min-uid = 1", ["securityContext.runAsUser"]),
        ({"securityContext": {"runAsNonRoot": True}}, {}, "gates.min-uid = 1", []),
        (
            {"securityContext": {"runAsNonRoot": True}},
            {},
            "gates.min-uid = 2",
            ["securityContext.runAsUser"],
        ),
        ({}, {"hostUsers": False}, "gates.min-uid = 1000", []),
        ({}, {}, "gates.min-gid = 1", ["securityContext.runAsGroup"]),
        ({}, {}, 'defaults.env.TZ = "UTC"', ["env"]),
        ({"env": [{"name": "TZ"}]}, {}, 'defaults.env.TZ = "UTC"', []),
        ({}, {}, 'extends = "nvidia"', ["env"]),
        ({"name": "user-container"}, {}, 'extends = "knative"', ["env"]),
        (
            {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "0"}]},
            {},
            'extends = "nvidia"',
            ["env"],
        ),
        ({}, {}, "nvidia.max-gpus = 1", []),
        (
            {"resources": {"limits": {"nvidia.com/gpu": 1}}},
            {},
            "",
            ["resources.limits[nvidia.com/gpu]"],
        ),
        ({}, {}, 'defaults.mounts = "/etc/ssl"', ["volumeMounts"]),
        (
            {},
            {},
            'force.seccomp = "/a.json"\ngates.unconfined-seccomp = false',
            ["securityContext.seccompProfile"],
        ),
        ({}, {}, 'force.apparmor = "site"', ["securityContext.appArmorProfile"]),
        ({}, {}, 'cgroup.memory-high = "1g"', ["resources"]),
        ({}, {}, 'devices.add = "/dev/nvidia*"', [""]),
        ({}, {}, 'devices.add = ["/dev/fuse", "/dev/absent*"]', [""]),
        ({"volumeDevices": [{"name": "d"}]}, {}, "", []),
        (
            {"volumeDevices": [{"name": "d"}]},
            {},
            "devices.keep-allocated = false",
            ["volumeDevices[0]"],
        ),
        ({}, {}, 'mode = "off"\ngates.min-uid = 1', []),
    ],
)
def test_only_what_the_policy_depends_on_is_reported_and_it_refuses_nothing(
    check, main, fields, policy, points
):
    sandbox, container = check(pod_text(main, **fields), policy)
    assert (sandbox.verdict, container.verdict) == ("admit", "admit")
    assert open_points(container) == [f"{MAIN}.{point}".rstrip(".") for point in points]


def test_an_unknown_user_is_not_taken_for_root_in_audit_mode_either(check):
    _, container = check(pod_text(), 'mode = "audit"\ngates.min-uid = 1')
    assert [found.rule_id for found in container.case.found.warnings] == ["manifest.not-judged"]


def test_an_unknown_user_does_not_keep_a_container_from_resizing_the_pods_shm(check):
    text = pod_text(initContainers=[{"name": "init", "image": "busybox"}])
    reports = check(text, 'gates.min-uid = 1\nforce.shm-size = "1g"')
    assert [len(report.case.found.edits) for report in reports] == [0, 1, 0]


@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_no_step_depends_on_a_host_path_that_the_policy_removes(check, mode):
    _, container = check(with_host_path("/srv"), f'mode = "{mode}"\nforce.remove-mounts = "/m"')
    assert open_points(container) == []


def test_the_sandbox_reports_each_annotation_that_any_step_would_act_on(check):
    manifest, names = pod(), ["cdi.k8s.io/a", "run.oci.handler"]
    manifest["metadata"]["annotations"] = dict.fromkeys([*names, "example.org/other"], "x")
    sandbox, container = check(json.dumps(manifest))
    assert open_points(sandbox) == [f"metadata.annotations[{name}]" for name in names]
    assert open_points(container) == []


@pytest.mark.parametrize("sample", ["policy-1.toml", "policy-1-full.toml"])
def test_no_step_fails_for_want_of_a_machine(check, sample):
    policy = (specs.DATA / "stored" / sample).read_text()
    for path in PROJECT.glob("examples/*/*/*.yaml"):
        assert all(report.case for report in check(path.read_text(), policy))


def test_nothing_of_this_machine_is_looked_at(check, tmp_path):
    def findings():
        _, container = check(with_host_path(f"{tmp_path}/data"), 'extends = "pss-baseline"')
        return [found.as_json() for found in container.case.found.violations], open_points(
            container
        )

    before = findings()
    (tmp_path / "data").symlink_to("/sys")
    assert findings() == before
    assert before[0][0]["message"] == f"binds the host's {tmp_path}/data writable"
    assert before[1] == [f"{MAIN}.volumeMounts[0]"]


def test_a_device_with_no_fixed_numbers_is_judged_and_named_by_its_path(check):
    text, policy = with_host_path("/dev/dri/renderD128", "CharDevice", readOnly=True), ""
    [edit] = check(text, policy)[1].case.found.edits
    assert edit.message == "removed: the bind of /dev/dri/renderD128 is not allowed"
    assert str(edit.remedy) == 'devices.allow-bind = ["/dev/dri/renderD128:r"]'
    for policy in (str(edit.remedy), 'devices.allow-bind = "/dev/dri"'):
        [edit] = check(text, policy)[1].case.found.edits
        assert edit.message == "made the bind of /dev/dri/renderD128 usable"


@pytest.mark.parametrize(
    ("pattern", "is_open"),
    [("web-*", False), ("web-api-*", False), ("db-0", False), ("web-1", True), ("web-?", True)],
)
def test_a_rule_that_depends_on_the_made_up_part_of_a_name(check, pattern, is_open):
    spec = {"template": {"spec": pod()["spec"]}}
    text = json.dumps(pod() | {"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": spec})
    sandbox, _ = check(text, f'[[rule]]\nname = "r"\nmatch.pod = "{pattern}"')
    assert open_points(sandbox) == (["metadata.name"] if is_open else [])


def test_a_stateful_sets_claim_may_be_a_host_path(check):
    template = {"spec": pod({"volumeMounts": [{"name": "data", "mountPath": "/d"}]})["spec"]}
    spec = {"template": template, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    text = json.dumps(pod() | {"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": spec})
    _, container = check(text, 'extends = "pss-baseline"')
    assert container.verdict == "admit"
    assert open_points(container) == ["spec.template.spec.containers[0].volumeMounts[0]"]


def test_an_annotation_cannot_say_who_a_pod_is(check):
    manifest, name = pod(hostPID=True), "io.kubernetes.cri.sandbox-namespace"
    manifest["metadata"]["annotations"] = {name: "kube-system"}
    policy = f'[[rule]]\nname = "r"\nmatch.annotations."{name}" = "a"'
    assert [report.verdict for report in check(json.dumps(manifest), policy)] == ["refuse"] * 2


def test_the_example_admits_a_node_exporter_where_systemd_has_mounted_below_proc(
    check, load, stand_in_host
):
    example = PROJECT / "examples/cluster-add-ons"
    policy = (example / "policy.toml").read_text()
    spec = json.loads(check((example / "manifests/node-exporter.yaml").read_text())[1].original)
    spec["linux"]["namespaces"] = [{"type": "mount"}, {"type": "ipc"}]
    below = [Mounted("/proc/sys/fs/binfmt_misc", "binfmt_misc")]
    for text, refusals in ((policy, 0), (policy.replace("/proc/sys/fs/binfmt_misc", "/a"), 1)):
        host = stand_in_host(mounts=below)
        case = judge_config(json.dumps(spec).encode(), "", load(text), host)
        assert len(case.found.violations) == refusals


def test_a_stray_key_in_a_volume_does_not_hide_its_host_path(check):
    text = with_host_path("/sys").replace('"hostPath"', '"readOnly": true, "x": {}, "hostPath"')
    assert check(text)[1].verdict == "refuse"


def test_a_pod_that_asks_for_no_label_still_has_one_under_selinux(check):
    _, container = check(pod_text(), 'gates.allow-selinux-types = "my_t"')
    assert [found.remedy.value for found in container.case.found.violations] == [["container_t"]]
    assert open_points(container) == [f"{MAIN}.securityContext.seLinuxOptions"]


@pytest.mark.parametrize(
    ("expression", "judged"),
    [("$(A)/b", "/srv/a/b"), ("$(A)/x-$(POD)/c", "/srv/a"), ("$(POD)", "/srv")],
)
def test_a_sub_path_is_judged_as_far_as_its_variables_are_known(check, expression, judged):
    manifest = json.loads(with_host_path("/srv", subPathExpr=expression))
    variables = [{"name": "A", "value": "a"}, {"name": "POD", "valueFrom": {"fieldRef": {}}}]
    manifest["spec"]["containers"][0]["env"] = variables
    _, container = check(json.dumps(manifest), "gates.allow-rw-binds = []")
    assert [found.remedy.value for found in container.case.found.violations] == [[judged]]


def test_an_untyped_path_in_dev_says_once_how_to_be_judged(check):
    [point] = check(with_host_path("/dev/nvidia0"))[1].sections["not judged"]
    assert point.message.endswith("set its type to CharDevice or BlockDevice")


def test_an_open_point_says_what_only_a_node_shows(check):
    variable = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}
    text = pod_text({"env": [variable], "resources": {"limits": {"nvidia.com/gpu": 1}}})
    messages = [one.message for report in check(text) for one in report.sections["not judged"]]
    assert "only a node shows which devices its kubelet allocates" in " ".join(messages)
