"""The webhook behind a real API server, with the chart's own registration and rights."""

import json

import pytest

from integration.lab.lab import open_lab
from integration.lab.webhook import CONFIGURATION, WebhookServer
from tests.support.admission import deployment, node, pod

pytestmark = pytest.mark.xdist_group("webhook")

POLICY = """\
exempt-namespaces = ["infra-*"]

[[rule]]
name = "profilers"
match.namespace-labels.tier = "gold"
gates.host-pid = true
"""
POOL = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
PROFILER = pod(hostPID=True)


@pytest.fixture(scope="module")
def webhook():
    with open_lab() as lab:
        server = WebhookServer(lab)
        server.install(policy=POLICY)
        server.add_node(node("a", POLICY, labels=POOL))
        for name in ("team", "infra-a"):
            server.make_namespace(name)
        server.kubectl("-n", "team", "create", "-f", "-", input=json.dumps(deployment(PROFILER)))
        server.start_webhook()
        yield server


def kubectl(server, *arguments, made=None, namespace="team"):
    command = *server.kubectl_command, "-n", namespace, *arguments
    return server.lab.run(*command, input=json.dumps(made))


def tried(server, made, namespace="team"):
    made = made | {"metadata": {"name": "tried"}}
    return kubectl(server, "create", "--dry-run=server", "-f", "-", made=made, namespace=namespace)


def is_denied(result):
    assert not result.returncode or "denied the request" in result.stderr, result.stderr
    return bool(result.returncode)


def reviews(server):
    return server.metrics()["ociwrap_admission_review_seconds_count"]


def job(kind, spec):
    return {"apiVersion": "batch/v1", "kind": kind, "spec": spec}


TEMPLATE = {"template": {"spec": PROFILER["spec"] | {"restartPolicy": "Never"}}}
BUILT_IN = [
    PROFILER,
    *(
        deployment(PROFILER) | {"kind": kind}
        for kind in ("Deployment", "DaemonSet", "ReplicaSet", "StatefulSet")
    ),
    deployment(PROFILER, selector={"app": "web"})
    | {"apiVersion": "v1", "kind": "ReplicationController"},
    {"apiVersion": "v1", "kind": "PodTemplate", **TEMPLATE},
    job("Job", TEMPLATE),
    job("CronJob", {"schedule": "@daily", "jobTemplate": {"spec": TEMPLATE}}),
]


@pytest.mark.parametrize("made", BUILT_IN, ids=lambda made: made["kind"])
def test_each_built_in_kind_is_denied(webhook, made):
    result = tried(webhook, made)
    assert is_denied(result) and "spec.hostPID: gates.host-pid: " in result.stderr


def test_a_custom_resource_is_denied(webhook):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"kind": "PyTorchJob", "plural": "pytorchjobs"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    webhook.create(definitions, {"name": "pytorchjobs.kubeflow.org"}, spec=spec)
    webhook.kubectl("wait", "--for=condition=Established", "crd", "--all")
    spec = {"pytorchReplicaSpecs": {"Worker": TEMPLATE}}
    result = tried(webhook, {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "spec": spec})
    assert is_denied(result) and "Worker.template.spec.hostPID" in result.stderr


def test_kubectl_shows_a_warning_and_the_object_is_unchanged(webhook):
    made = pod({"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]})
    create = "create", "--dry-run=server", "-f", "-", "-o", "jsonpath={.spec}"
    result, unseen = (
        kubectl(webhook, *create, made=made, namespace=n) for n in ("team", "infra-a")
    )
    assert result.stderr.startswith(
        "Warning: ociwrap: spec.containers[0].env: nvidia.request-ignored"
    )
    assert result.stdout == unseen.stdout != ""


def test_an_ephemeral_container_is_denied(webhook):
    kubectl(webhook, "create", "-f", "-", made=pod()).check_returncode()
    result = kubectl(webhook, "debug", "web", "--image=a", "--profile=sysadmin")
    assert is_denied(result) and "spec.ephemeralContainers[0]" in result.stderr
    assert not is_denied(kubectl(webhook, "debug", "web", "--image=a", "--profile=baseline"))


def test_it_is_not_asked_about_exempt_namespaces_or_metadata(webhook):
    before = reviews(webhook)
    for namespace in ("infra-a", "kube-system"):
        assert not is_denied(tried(webhook, PROFILER, namespace))
    for finalizers in (["example.com/a"], None):
        patch = json.dumps({"metadata": {"finalizers": finalizers}})
        kubectl(webhook, "patch", "deployment/web", "--type=merge", "-p", patch).check_returncode()
    assert reviews(webhook) == before


def test_a_workload_from_before_can_be_scaled_but_not_changed(webhook):
    assert not is_denied(
        kubectl(webhook, "patch", "deployment/web", "-p", '{"spec":{"replicas":3}}')
    )
    assert not is_denied(kubectl(webhook, "rollout", "restart", "deployment/web"))
    assert is_denied(kubectl(webhook, "set", "image", "deployment/web", "main=app:2"))


def test_a_label_counts_at_once(webhook):
    webhook.make_namespace("new")
    assert is_denied(tried(webhook, PROFILER, "new"))
    webhook.kubectl("label", "namespace", "new", "tier=gold")
    assert not is_denied(tried(webhook, PROFILER, "new"))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("rules/0/resources", ["secrets"]),
        ("failurePolicy", "Fail"),
        ("clientConfig/service/namespace", "team"),
        ("namespaceSelector", {}),
    ],
)
def test_its_account_cannot_widen_the_webhook(webhook, path, value):
    patch = [{"op": "replace", "path": f"/webhooks/0/{path}", "value": value}]
    answer = webhook.patch_as(
        "system:serviceaccount:kube-system:ociwrap.admission",
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/ociwrap.admission",
        patch,
    )
    assert "may change only its certificates" in answer


def test_an_upgrade_keeps_the_certificates_and_a_lost_one_is_put_back(webhook):
    webhook.install(policy=POLICY)
    assert is_denied(tried(webhook, PROFILER))
    patch = '[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]'
    webhook.kubectl("patch", CONFIGURATION, "--type=json", "-p", patch)
    webhook.lab.wait_for("a denial", lambda: is_denied(tried(webhook, PROFILER)))


def test_another_release_and_a_rollout_are_heeded(webhook):
    loose = "gates.host-pid = true"
    webhook.install("second", policy=loose, nodeSelector={"pool": "b"})
    webhook.add_node(node("b", loose, handler="second", labels=POOL | {"pool": "b"}))
    webhook.lab.wait_for(
        "the other pool", lambda: "another policy" in tried(webhook, PROFILER).stderr
    )
    pinned = pod(hostPID=True, nodeName="a")
    assert is_denied(tried(webhook, pinned))
    webhook.install(policy=loose)
    webhook.lab.wait_for("the new offer", lambda: "another policy" in tried(webhook, pinned).stderr)
    assert is_denied(tried(webhook, pod({"securityContext": {"privileged": True}})))
