"""Manifests as people and programs write them, and their faults."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from integration.lab import varied_pods
from ociwrap.base.yaml_tree import MAX_DEPTH
from tests.support.effort import examples
from tests.support.manifests import places, pod, pod_text

CLEAN = """\
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  hostPID: true
  containers:
    - name: main
      image: busybox
      env:
        - name: MOOD
          value: "\U0001f600 \\\\ud83d\\\\ude00"
      resources:
        limits:
          cpu: 500m
"""
OBJECT = yaml.safe_load(CLEAN)
KINDLESS = {key: value for key, value in OBJECT.items() if key not in ("kind", "apiVersion")}


def meaning(reports):
    return [(r.origin.workload, r.origin.container, r.verdict, r.original) for r in reports]


def faults(reports):
    return [report.error.rpartition("pods.yaml:")[2] for report in reports if report.error]


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.rstrip(),
        f"# a\n---\n---\n# Source: chart/a.yaml\n\n--- # b\n{CLEAN}...\n---\n~\n---",
        f"{CLEAN}---\napiVersion: v1\nkind: Service\nmetadata: {{name: a}}\n---\nreplicas: 3",
        CLEAN.replace("true", "yes # for now").replace("500m", "0.5"),
        CLEAN.replace("  name: web", "  name: web\n  namespace:\n  labels: {a: b, a: b}"),
        CLEAN.replace("spec:\n  hostPID: true", "x: &a {hostPID: true}\nspec:\n  <<: *a"),
        json.dumps(OBJECT),
        json.dumps(OBJECT, indent="\t", ensure_ascii=False),
        json.dumps([OBJECT]),
        json.dumps({"kind": "Secret"}) + "\n" + json.dumps(OBJECT, indent=2),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [OBJECT]}),
        yaml.safe_dump({"apiVersion": "v1", "kind": "PodList", "items": [KINDLESS]}),
        yaml.safe_dump({"kind": "List", "items": [{"kind": "List", "items": [OBJECT]}]}),
    ],
    ids=range(16),
)
@pytest.mark.parametrize("name", ["pods.yaml", "pods.json", "pods"])
def test_a_manifest_as_typed_means_the_same_as_a_clean_one(check, typed, name):
    assert meaning(check(typed, name=name)) == meaning(check(CLEAN))
    assert [report.verdict for report in check(CLEAN)] == ["refuse"] * 2


@pytest.mark.parametrize(
    ("written", "count"),
    [
        ("1G", 10**9),
        ("1Gi", 1 << 30),
        ("1.5Ki", 1536),
        ("2k", 2000),
        ("129e6", 129_000_000),
        ('"1E3"', 1000),
        ("1E", 10**18),
        ("128974848100m", 128974849),
        ("100Ei", (1 << 63) - 1),
        (4096, 4096),
    ],
)
def test_quantities(check, written, count):
    _, container = check(f"{CLEAN}          memory: {written}")
    limits = container.case.spec["linux"]["resources"]
    assert (limits["memory"]["limit"], limits["cpu"]["quota"]) == (count, 50_000)


@pytest.mark.parametrize(
    ("version", "kind", "keys", "name"),
    [
        ("v1", "PodTemplate", "template", "web-xxxxx"),
        ("v1", "ReplicationController", "spec.template", "web-xxxxx"),
        ("apps/v1", "ReplicaSet", "spec.template", "web-xxxxx"),
        ("apps/v1", "DaemonSet", "spec.template", "web-xxxxx"),
        ("apps/v1", "Deployment", "spec.template", "web-xxxxxxxxxx-xxxxx"),
        ("apps/v1", "StatefulSet", "spec.template", "web-0"),
        ("batch/v1", "Job", "spec.template", "web-xxxxx"),
        ("batch/v1", "CronJob", "spec.jobTemplate.spec.template", "web-00000000-xxxxx"),
    ],
)
def test_each_kind_with_a_template(check, version, kind, keys, name):
    body = {"spec": pod(hostPID=True)["spec"]}
    for key in reversed(keys.split(".")):
        body = {key: body}
    metadata = {"name": "web", "namespace": "shop"}
    sandbox, _ = check(
        json.dumps({"apiVersion": version, "kind": kind, "metadata": metadata} | body)
    )
    assert (sandbox.origin.workload, sandbox.case.subject.facts["pod"]) == (
        f"{kind} shop/web",
        name,
    )
    assert [found.path for found in sandbox.case.found.violations] == [f"{keys}.spec.hostPID"]


def test_objects_that_are_known_to_make_no_pod_get_no_report(check):
    others = [
        {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "spec": {}},
        {"apiVersion": "v1", "kind": "List", "items": []},
        {"apiVersion": "a.example/v1", "kind": "Basket", "items": [{"metadata": {}}]},
    ]
    assert check(yaml.safe_dump_all(others)) == []


def needing(*terms):
    """Each term is a list of a key, an operator and values."""
    expressions = ({"key": key, "operator": how, "values": values} for key, how, *values in terms)
    required = {"nodeSelectorTerms": [{"matchExpressions": [one]} for one in expressions]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


OS = "kubernetes.io/os"


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        ({"os": {"name": "windows"}}, "passed-over"),
        ({"nodeSelector": {OS: "windows"}}, "passed-over"),
        ({"nodeSelector": {f"beta.{OS}": "windows"}}, "passed-over"),
        ({"nodeSelector": {"node.kubernetes.io/windows-build": "10.0.20348"}}, "passed-over"),
        ({"affinity": needing([OS, "In", "windows"])}, "passed-over"),
        ({"affinity": needing([OS, "NotIn", "linux"])}, "passed-over"),
        ({"nodeSelector": {OS: "linux"}}, "refuse"),
        ({"nodeSelector": {"os": "windows"}}, "refuse"),
        ({"affinity": needing()}, "refuse"),
        ({"affinity": needing([OS, "NotIn", "windows"])}, "refuse"),
        ({"affinity": needing([OS, "In", "windows", "linux"])}, "refuse"),
        ({"affinity": needing([OS, "In", "windows"], ["zone", "In", "a"])}, "refuse"),
        ({"securityContext": {"windowsOptions": {"hostProcess": True}}}, "refuse"),
    ],
)
def test_a_pod_is_passed_over_only_if_no_linux_node_would_run_it(check, fields, verdict):
    assert {report.verdict for report in check(pod_text(hostPID=True, **fields))} == {verdict}


@pytest.mark.parametrize(
    "values",
    [
        "kind: DaemonSet\nimage: {tag: '1'}",
        "kind: deployment\nmetadata: {labels: {}}",
        "kind: Deployment\napiVersion: apps/v1\nreplicas: 1",
        "kind: {enabled: true}\nspec: {size: 1}",
        "metadata: {name: a}",
    ],
)
def test_a_charts_values_are_no_broken_manifest(check, values):
    assert meaning(check(f"{values}\n---\n{CLEAN}")) == meaning(check(CLEAN))


ONE = json.dumps(OBJECT)


@pytest.mark.parametrize(
    "typed",
    [
        *(
            f"{ONE}{between}{ONE}"
            for between in ("", " ", "\n\n", "\r\n\r\n  ", "\n\t", "\nnull\n")
        ),
        f"{CLEAN}---\n\ufeff{CLEAN}",
        f"{ONE}\n{CLEAN}",
        f"{ONE} # a\n---\n{CLEAN}",
        f"{CLEAN}---#a\n{CLEAN}",
        "\t" + ONE.replace('":', '"\n\t:') * 2,
        ONE.replace('"name": "web"', '"name": "web", "x": "}{\\"}{\\ud800\x7f\x85\u2028"') * 2,
    ],
    ids=range(12),
)
def test_two_objects_as_kubectl_reads_them(check, typed):
    assert meaning(check(typed)) == meaning(check(CLEAN)) * 2


def test_an_object_in_a_stream_of_json_knows_its_line(check):
    reports = check(f"{ONE}\n\n{json.dumps(OBJECT, indent=1)} {ONE}")
    last = 3 + json.dumps(OBJECT, indent=1).count("\n")
    assert [report.origin.line for report in reports[::2]] == [1, 3, last]


def test_a_brace_in_a_quoted_word_of_yaml_ends_no_object(check):
    typed = ONE.replace('"name": "web"', '"name": "web", "x": \'}{ }a\'')
    assert meaning(check(typed)) == meaning(check(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("true", '"true"', "6: spec.hostPID must be true or false, without quotes"),
        ("500m", "half", "15: spec.containers[0].resources.limits.cpu must be a quantity"),
        ("500m", "1GB", "15: spec.containers[0].resources.limits.cpu must be a quantity"),
        ("500m", "-1", "15: spec.containers[0].resources.limits.cpu must be a quantity"),
        ("busybox", "1.5", "9: spec.containers[0].image must be a string; put it in quotes"),
        ("      image: busybox\n", "", "8: spec.containers[0].image is missing; add it"),
        ("    - name: main", "      name: main", "8: spec.containers must be a list; start each"),
        ("  containers:", "containers:", "6: spec.containers is missing; add it"),
        ("  name: web", "  labels: {}", "4: metadata.name is missing"),
        ("kind: Pod\n", "", "1: kind is missing"),
        ("apiVersion: v1\n", "", "1: apiVersion is missing"),
        ("kind: Pod", "kind: pod", '2: kind is "pod"; spell it Pod'),
        ("kind: Pod", "kind: Pods", '2: kind is "Pods", which makes no pod; use one of Pod, '),
        ("500m\n", "500m\nkind: Service\n", "16: a second kind would make kubectl drop"),
        (
            "  hostPID: true",
            "  initContainers: [{name: main, image: a}]",
            "8: spec.containers[0].name is",
        ),
        ("apiVersion: v1", "apiVersion: apps/v1", "1: apiVersion is not a Pod's; write v1"),
        ("      image", "\timage", "9: not valid YAML or JSON: found a tab"),
        ("busybox", "'busybox", "9: not valid YAML or JSON: found unexpected"),
        ("busybox", "*image", "9: the anchor &image is not defined"),
        ("busybox", "&a [*a]", "9: the anchor &a is not defined"),
        ("busybox", "\x1b[1m", "9: holds a control character"),
        ("busybox", "{{ .Values.image }}", "pass the output of helm template"),
        ("busybox", "[" * 300, f"9: is nested more than {MAX_DEPTH} levels deep"),
        ("busybox", "[" * 100_000, "9: "),
        ("env:", "volumeMounts:", '11: spec.containers[0].volumeMounts[0].name is "MOOD", which'),
        ("hostPID: true", "securityContext: {runAsUser: -1}", "6: spec.securityContext.runAsUser"),
    ],
    ids=range(26),
)
def test_a_fault_has_its_line_and_cause_and_costs_no_other_document(check, old, new, fault):
    broken = CLEAN.replace(old, new)
    [alone] = faults(check(broken))
    assert alone.startswith(fault) or alone.endswith(f"{fault} instead")
    reports = check(f"{CLEAN}---\n{broken}---\n{CLEAN}")
    assert [report.verdict for report in reports] == [*["refuse"] * 2, "error", *["refuse"] * 2]
    assert int(faults(reports)[0].partition(":")[0]) == int(alone.partition(":")[0]) + 16


def test_a_faulty_item_costs_no_other_of_its_list(check):
    items = [pod(), pod({"image": None}), pod(name="last")]
    reports = check(yaml.safe_dump({"kind": "List", "items": items}))
    assert [report.verdict for report in reports] == ["admit", "admit", "error", "admit", "admit"]


def test_aliases_cannot_blow_an_object_up_but_a_long_list_may_share_one(check):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30)]
    [fault] = faults(check("\n".join(["a0: &a0 [x]", *levels, CLEAN])))
    assert fault.startswith("7: this object has more than 500,000 values")
    shared = list(range(60_000))
    assert faults(check(yaml.safe_dump([pod() | {"x": shared} for _ in range(10)]))) == []


def test_no_fault_repeats_a_variables_value(check):
    [fault] = faults(check(pod_text({"env": [{"name": "PIN", "value": 4711}]})))
    assert "must be a string" in fault and "4711" not in fault


@pytest.mark.parametrize("text", ["", "# nothing\n", "Error: chart not found\n", "[]"])
def test_an_input_with_no_object_is_not_taken_for_a_clean_one(check, text):
    [report] = check(text)
    assert "holds no Kubernetes object" in report.error


@pytest.mark.slow
@examples(150)
@given(st.data())
def test_any_field_of_any_type_gives_a_verdict_or_a_fault(check, data):
    change = data.draw(
        st.sampled_from([*varied_pods.RUNNABLE.values(), *varied_pods.UNRUNNABLE.values()])
    )
    manifest = json.loads(json.dumps(varied_pods.pod("a", change, is_restricted=True)))
    table, key = data.draw(st.sampled_from(list(places(manifest))))
    odd = [
        None,
        True,
        -1,
        1e99,
        1 << 70,
        "",
        "/",
        "..",
        "a\0",
        "\u2028/\u00e9",
        [],
        [None],
        {},
        {"a": []},
    ]
    table[key] = data.draw(st.sampled_from(odd))
    for report in check(json.dumps(manifest), 'extends = "pss-restricted"'):
        assert report.case or "pods.yaml:1: " in report.error


def test_a_pod_is_no_bundle_whatever_its_file_is_called(check):
    assert meaning(check(json.dumps(OBJECT), name="config.json")) == meaning(check(CLEAN))
