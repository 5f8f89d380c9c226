"""What is denied, what is only a warning, and what is left alone."""

import pytest

from ociwrap.admission.review import NeedsLabels
from tests.support.admission import answer_to, deployment, enforcing, knowing, offer, pod, verdict

BASELINE, RESTRICTED = 'extends = "pss-baseline"\n', 'extends = "pss-restricted"\n'
CEILING = 'ceilings = { memory = "1g", on-violation = "refuse" }'
PRIVILEGED = {"securityContext": {"privileged": True}}
PROFILER = pod(hostPID=True)


def context(**fields):
    return pod({"securityContext": fields})


def host_path(path, kind="", container=None, **mount):
    mounts = [{"name": "v", "mountPath": "/m", **mount}]
    volumes = [{"name": "v", "hostPath": {"path": path, "type": kind}}]
    return pod({"volumeMounts": mounts, **(container or {})}, volumes=volumes)


def only(*capabilities):
    return f"gates.only-capabilities = {list(capabilities)}"


CRI_OS = "CHOWN DAC_OVERRIDE FSETID FOWNER SETGID SETUID SETPCAP NET_BIND_SERVICE KILL".split()  # noqa: SIM905
WITH_GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
BY_NAME = '[[rule]]\nname = "a"\nmatch.pod = "web-7*"\ngates.host-pid = true\n'
BY_ANNOTATION = '[[rule]]\nname = "a"\nmatch.annotations.tier = "gold"\ngates.host-pid = true'


@pytest.mark.parametrize(
    ("policy", "made", "of_pod", "of_template"),
    [
        ("", pod(), "allow", "allow"),
        ("", pod(WITH_GPU), "allow", "allow"),
        ("", PROFILER, "deny", "deny"),
        ("", pod(PRIVILEGED), "deny", "deny"),
        ("", pod(initContainers=[{"name": "init", "image": "a", **PRIVILEGED}]), "deny", "deny"),
        ("", pod(hostPID=True, os={"name": "windows"}), "allow", "allow"),
        ('mode = "audit"', PROFILER, "warn", "warn"),
        ('mode = "off"', PROFILER, "allow", "allow"),
        ('exempt-namespaces = ["t*"]', PROFILER, "allow", "allow"),
        # Admission may fill in what a template leaves out.
        (CEILING, pod(), "deny", "warn"),
        (CEILING, pod({"resources": {"limits": {"memory": "2Gi"}}}), "deny", "deny"),
        (RESTRICTED, pod(), "deny", "warn"),
        (RESTRICTED, context(runAsUser=0), "deny", "deny"),
        # These depend on the kubelet, the engine and the kernel.
        ("gates.unconfined-seccomp = false", pod(), "warn", "warn"),
        (
            "gates.unconfined-seccomp = false",
            context(seccompProfile={"type": "Unconfined"}),
            "deny",
            "deny",
        ),
        (BASELINE, context(appArmorProfile={"type": "Unconfined"}), "warn", "warn"),
        (BASELINE, context(seLinuxOptions={"type": "spc_t"}), "warn", "warn"),
        (only(*CRI_OS), pod(), "warn", "warn"),
        (only(*CRI_OS), context(capabilities={"add": ["NET_RAW"]}), "deny", "deny"),
        (only(*CRI_OS[1:]), context(capabilities={"drop": ["CAP_CHOWN"]}), "warn", "warn"),
        (
            only("CHOWN"),
            context(capabilities={"drop": ["ALL"], "add": ["CAP_CHOWN"]}),
            "warn",
            "warn",
        ),
        ("gates.allow-sysctls = []", pod(), "warn", "warn"),
        (
            BASELINE,
            pod(securityContext={"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}),
            "deny",
            "deny",
        ),
        ("gates.min-uid = 70000", context(runAsUser=70000), "warn", "warn"),
        ("gates.min-uid = 1000", pod(), "warn", "warn"),
        # A path may be a link or a device node.
        ("", host_path("/"), "deny", "deny"),
        ("", host_path("/var/run/docker.sock"), "deny", "deny"),
        ("", host_path("/var/lib/kubelet/pods", container=WITH_GPU), "deny", "deny"),
        ("", host_path("/opt/cni"), "deny", "deny"),
        ("", host_path("/root/.cache"), "warn", "warn"),
        ("", host_path("/usr/local/data"), "warn", "warn"),
        ("", host_path("/", subPathExpr="$(UNKNOWN)"), "warn", "warn"),
        ('gates.allow-system-binds = ["/data/log:rw"]', host_path("/var/log"), "warn", "warn"),
        ('gates.allow-system-binds = ["/data/log:rw"]', host_path("/etc"), "deny", "deny"),
        (BASELINE, host_path("/data"), "deny", "deny"),
        (BASELINE, host_path("/data", container=WITH_GPU), "warn", "warn"),
        (BASELINE, host_path("/dev/fuse"), "deny", "deny"),
        (
            BASELINE + 'devices.allow-bind = ["c 195:*"]',
            host_path("/dev/nvidia0", "CharDevice"),
            "warn",
            "warn",
        ),
        (BASELINE + 'devices.allow-bind = ["c 195:*"]', host_path("/dev/nvidia0"), "warn", "warn"),
        ('gates.allow-rw-binds = ["/mnt/data"]', host_path("/data"), "warn", "warn"),
        # Whether a rule holds may be open.
        (BY_NAME + 'match.namespace = "other"', PROFILER, "deny", "deny"),
        (BY_ANNOTATION, PROFILER, "deny", "deny"),
        (
            BY_ANNOTATION,
            pod(metadata={"annotations": {"tier": "tin"}}, hostPID=True),
            "warn",
            "warn",
        ),
        (BY_NAME, PROFILER, "deny", "warn"),
        (
            '[[rule]]\nname = "a"\nunless.image = "ours/*"\nrefuse = "not ours"',
            pod(),
            "deny",
            "deny",
        ),
        # An author would miss these edits, and not those.
        ("", host_path("/dev/fuse"), "warn", "warn"),
        (
            'ceilings.memory = "1g"',
            pod({"resources": {"limits": {"memory": "2Gi"}}}),
            "warn",
            "warn",
        ),
        ("", pod({"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}), "warn", "warn"),
        ('defaults.env.TZ = "UTC"\nforce.rlimits.nofile = 1024', pod(), "allow", "allow"),
        ('ceilings.pids-limit = 100\nforce.drop-capabilities = ["MKNOD"]', pod(), "allow", "allow"),
        ("", pod(hostNetwork=True), "warn", "warn"),
    ],
)
def test_only_what_is_certain_is_denied(policy, made, of_pod, of_template):
    known = enforcing(policy)
    assert (verdict(known, made), verdict(known, deployment(made))) == (of_pod, of_template)


def test_a_denial_has_the_field_the_rule_id_and_the_remedy():
    response = answer_to(enforcing(), deployment(pod(PRIVILEGED, hostPID=True))).as_response("1")
    assert (response["uid"], response["allowed"], response["status"]["code"]) == ("1", False, 403)
    _, *lines = response["status"]["message"].split("\n  ")
    assert [line.split(": ")[:2] for line in lines] == [
        ["spec.template.spec.containers[0].securityContext.privileged", "gates.privileged"],
        ["spec.template.spec.hostPID", "gates.host-pid"],
    ]
    assert "(to allow: gates.host-pid = true)" in lines[1]


def test_each_field_is_told_of_once():
    made = pod(PRIVILEGED, hostPID=True)
    assert "warnings" not in answer_to(enforcing(), made).as_response("1")
    assert len(answer_to(enforcing('mode = "audit"'), made).warnings) == 2
    assert len(answer_to(knowing([], [offer()]), made).warnings) == 2


def test_a_container_with_no_limit_is_told_to_set_one():
    [warning] = answer_to(enforcing('ceilings.memory = "256m"'), pod()).warnings
    assert warning.endswith("lowered memory to 256m, since it has no limit; set one")


BAD = {"container": {"image": "a", **PRIVILEGED}}


@pytest.mark.parametrize(
    ("spec", "first", "expected"),
    [
        ({}, {"container": {"image": "a"}}, "warn"),
        ({"onExit": "b"}, {"container": {"image": "a"}}, "deny"),
        ({}, {"steps": [[{"name": "s", "template": "b"}]]}, "deny"),
        ({}, {"dag": {"tasks": [{"template": "a", "hooks": {"exit": {"template": "b"}}}]}}, "deny"),
    ],
)
def test_a_workflow_is_denied_only_for_a_template_that_it_runs(spec, first, expected):
    spec = {"entrypoint": "a", "templates": [{"name": "a", **first}, {"name": "b", **BAD}], **spec}
    made = pod() | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "spec": spec}
    assert verdict(enforcing(), made) == expected


def test_an_answer_is_short_and_its_text_stays_text():
    mounts = [{"name": "v", "mountPath": f"/{n}", "subPath": "\x1b[2J\n" * 99} for n in range(50)]
    made = pod({"volumeMounts": mounts}, volumes=[{"name": "v", "hostPath": {"path": "/usr"}}])
    warnings = answer_to(enforcing(), made).as_response("1")["warnings"]
    assert all(map(str.isprintable, warnings)) and sum(map(len, warnings)) < 4096
    assert "43 more" in warnings[-1]


DEBUG = {"name": "debug", "image": "a"}
REFUSED = deployment(PROFILER)
DELETED = {"name": "web", "deletionTimestamp": "2026-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (REFUSED, deployment(PROFILER, replicas=5), "allow"),
        (
            REFUSED,
            deployment(pod(metadata={"annotations": {"restartedAt": "1"}}, hostPID=True)),
            "warn",
        ),
        (REFUSED, deployment(pod(hostPID=True, tolerations=[{"key": "a"}])), "allow"),
        (REFUSED, deployment(pod({"image": "app:2"}, hostPID=True)), "deny"),
        (
            REFUSED,
            deployment(pod({"image": "app:2"}, hostPID=True)) | {"metadata": DELETED},
            "allow",
        ),
        (REFUSED, deployment(pod()), "allow"),
        (deployment(pod()), REFUSED, "deny"),
        (deployment(pod(hostPID=True, runtimeClassName="kata")), REFUSED, "deny"),
        (pod(metadata={"finalizers": ["a/b"]}, hostPID=True), PROFILER, "allow"),
        (PROFILER, pod(hostPID=True, nodeName="a"), "allow"),
        (PROFILER, pod({"image": "app:2"}, hostPID=True), "deny"),
        (pod(), pod(ephemeralContainers=[DEBUG | PRIVILEGED]), "deny"),
        (pod(PRIVILEGED), pod(PRIVILEGED, ephemeralContainers=[DEBUG]), "allow"),
        (
            None,
            pod(metadata={"annotations": {"kubernetes.io/config.mirror": "a"}}, hostPID=True),
            "allow",
        ),
        (None, deployment(PROFILER, managedBy="kueue.x-k8s.io/multikueue"), "allow"),
    ],
)
def test_an_update_counts_only_if_it_changes_what_is_judged(old, new, expected):
    assert verdict(enforcing(), new, old) == expected


def test_a_controller_gets_denials_and_no_warnings():
    owned = pod(metadata={"ownerReferences": [{"controller": True}]}, hostPID=True)
    assert [verdict(enforcing(one), owned) for one in ("", 'mode = "audit"')] == ["deny", "allow"]


def test_what_cannot_be_read_is_admitted_with_a_warning():
    answer = answer_to(enforcing(), pod({"volumeMounts": [{"name": "a", "mountPath": "/a"}]}))
    assert (
        not answer.denials
        and "not judged: spec.containers[0].volumeMounts[0]" in answer.warnings[0]
    )


def test_a_rule_by_label_needs_the_labels():
    known = enforcing(
        '[[rule]]\nname = "a"\nmatch.namespace-labels.tier = "gold"\ngates.host-pid = true'
    )
    with pytest.raises(NeedsLabels):
        answer_to(known, PROFILER)
    found = [verdict(known, PROFILER, labels=labels) for labels in ({}, {"tier": "gold"})]
    assert found == ["deny", "allow"]


def test_a_custom_resource_is_denied_for_any_of_its_templates():
    groups = {
        "Master": {"template": {"spec": pod()["spec"]}},
        "Worker": {"template": {"spec": PROFILER["spec"]}},
    }
    job = pod() | {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "spec": {"pytorchReplicaSpecs": groups},
    }
    [denial] = answer_to(enforcing(), job).denials
    assert denial.path == "spec.pytorchReplicaSpecs.Worker.template.spec.hostPID"
