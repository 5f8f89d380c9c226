"""Pods inside custom resources: each is found, and what its operator adds is left open."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ociwrap.manifests.workloads import Workload, read_workloads
from tests.support.effort import examples
from tests.support.manifests import places

PRIVILEGED = "securityContext: {privileged: true}"
BAD = f"{{name: c, image: a, {PRIVILEGED}}}"
GOOD = "{name: c, image: a}"
BAD_POD, GOOD_POD = (f"{{spec: {{containers: [{one}]}}}}" for one in (BAD, GOOD))
FIRST = "spec.containers[0]"
ETC = "{name: v, hostPath: {path: /etc}}"
MOUNT = "volumeMounts: [{name: v, mountPath: /m}]"
RAY = f"headGroupSpec: {{template: {GOOD_POD}}}, workerGroupSpecs: [{{template: {BAD_POD}}}]"
WORKER = f"workerGroupSpecs[0].template.{FIRST}"
TASK = f"{{steps: [{GOOD}], sidecars: [{BAD}]}}"
JOBS = f"{{replicatedJobs: [{{template: {{spec: {{template: {BAD_POD}}}}}}}]}}"
JOB = f"replicatedJobs[0].template.spec.template.{FIRST}"
# Each kind's spec, and where in it the one privileged container is.
KINDS = [
    (
        "kubeflow.org PyTorchJob",
        f"{{pytorchReplicaSpecs: {{M: {{template: {GOOD_POD}}}, W: {{template: {BAD_POD}}}}}}}",
        f"pytorchReplicaSpecs.W.template.{FIRST}",
    ),
    (
        "kubeflow.org MPIJob",
        f"{{mpiReplicaSpecs: {{Launcher: {{template: {BAD_POD}}}}}}}",
        f"mpiReplicaSpecs.Launcher.template.{FIRST}",
    ),
    ("ray.io RayCluster", f"{{{RAY}}}", WORKER),
    ("ray.io RayJob", f"{{rayClusterSpec: {{{RAY}}}}}", f"rayClusterSpec.{WORKER}"),
    ("ray.io RayJob", f"{{submitterPodTemplate: {BAD_POD}}}", f"submitterPodTemplate.{FIRST}"),
    ("ray.io RayService", f"{{rayClusterConfig: {{{RAY}}}}}", f"rayClusterConfig.{WORKER}"),
    (
        "ray.io RayCluster",
        f"{{headGroupSpec: {{template: {GOOD_POD}}}, enableInTreeAutoscaling: true, "
        f"autoscalerOptions: {{{PRIVILEGED}}}}}",
        "autoscalerOptions",
    ),
    (
        "leaderworkerset.x-k8s.io LeaderWorkerSet",
        f"{{leaderWorkerTemplate: {{leaderTemplate: {GOOD_POD}, workerTemplate: {BAD_POD}}}}}",
        f"leaderWorkerTemplate.workerTemplate.{FIRST}",
    ),
    ("jobset.x-k8s.io JobSet", JOBS, JOB),
    ("batch.volcano.sh Job", f"{{tasks: [{{template: {BAD_POD}}}]}}", f"tasks[0].template.{FIRST}"),
    ("argoproj.io Rollout", f"{{template: {BAD_POD}}}", f"template.{FIRST}"),
    ("argoproj.io Workflow", f"{{templates: [{{script: {BAD}}}]}}", "templates[0].script"),
    (
        "argoproj.io CronWorkflow",
        f"{{workflowSpec: {{templates: [{{container: {GOOD}, sidecars: [{BAD}]}}]}}}}",
        "workflowSpec.templates[0].sidecars[0]",
    ),
    (
        "argoproj.io WorkflowTemplate",
        f"{{templates: [{{steps: [[{{inline: {{containerSet: {{containers: [{BAD}]}}}}}}]]}}]}}",
        "templates[0].steps[0][0].inline.containerSet.containers[0]",
    ),
    (
        "argoproj.io Workflow",
        f"{{templateDefaults: {{container: {{{PRIVILEGED}}}}}, "
        f"templates: [{{container: {GOOD}}}]}}",
        "templateDefaults.container",
    ),
    ("tekton.dev Task", f"{{steps: [{GOOD}], stepTemplate: {{{PRIVILEGED}}}}}", "stepTemplate"),
    ("tekton.dev TaskRun", f"{{taskSpec: {TASK}}}", "taskSpec.sidecars[0]"),
    (
        "tekton.dev Pipeline",
        f"{{finally: [{{taskSpec: {TASK}}}]}}",
        "finally[0].taskSpec.sidecars[0]",
    ),
    (
        "tekton.dev PipelineRun",
        f"{{pipelineSpec: {{tasks: [{{taskSpec: {TASK}}}]}}}}",
        "pipelineSpec.tasks[0].taskSpec.sidecars[0]",
    ),
    (
        "serving.knative.dev Service",
        f"{{template: {{spec: {{containers: [{{image: a, {PRIVILEGED}}}]}}}}}}",
        f"template.{FIRST}",
    ),
    (
        "serving.kserve.io InferenceService",
        f"{{predictor: {{model: {{{PRIVILEGED}}}, containers: [{{name: kserve-container}}]}}}}",
        "predictor.model",
    ),
    ("serving.kserve.io ServingRuntime", f"{{containers: [{BAD}]}}", "containers[0]"),
    ("sparkoperator.k8s.io SparkApplication", f"{{image: a, driver: {{{PRIVILEGED}}}}}", "driver"),
    (
        "sparkoperator.k8s.io ScheduledSparkApplication",
        f"{{template: {{executor: {{template: {BAD_POD}}}}}}}",
        f"template.executor.template.{FIRST}",
    ),
    (
        "trainer.kubeflow.org TrainJob",
        f"{{runtimePatches: [{{trainingRuntimeSpec: {{template: {{spec: {JOBS}}}}}}}]}}",
        f"runtimePatches[0].trainingRuntimeSpec.template.spec.{JOB}",
    ),
    (
        "trainer.kubeflow.org TrainingRuntime",
        f"{{template: {{spec: {JOBS}}}}}",
        f"template.spec.{JOB}",
    ),
    (
        "db.example Search",
        f"{{sets: [{{podTemplate: {{spec: {{initContainers: [{{name: c, {PRIVILEGED}}}]}}}}}}]}}",
        "sets[0].podTemplate.spec.initContainers[0]",
    ),
    (
        "events.example Trigger",
        f"{{makes: [{{apiVersion: tekton.dev/v1, kind: TaskRun, spec: {{taskSpec: {TASK}}}}}]}}",
        "makes[0].spec.taskSpec.sidecars[0]",
    ),
]


def resource(group_and_kind, spec):
    group, kind = group_and_kind.split()
    return f"apiVersion: {group}/v1\nkind: {kind}\nmetadata: {{name: a}}\nspec: {spec}\n"


def refused_at(reports):
    assert [report.error for report in reports if report.error] == []
    return {found.path for report in reports for found in report.findings["violation"]}


def open_at(reports):
    return {found.path for report in reports for found in report.sections["not judged"]}


def only_workload(text):
    [workload] = (one for one in read_workloads(text) if isinstance(one, Workload))
    return workload


@pytest.mark.parametrize(("kind", "spec", "place"), KINDS, ids=[kind for kind, *_ in KINDS])
def test_a_privileged_container_is_refused_at_its_own_field(check, kind, spec, place):
    text = resource(kind, spec)
    assert refused_at(check(text)) == {f"spec.{place}.securityContext.privileged"}
    assert {r.verdict for r in check(text.replace("privileged: true", "runAsUser: 1"))} == {"admit"}


def test_a_whole_template_is_judged_as_a_deployments_is(check):
    def findings(kind):
        reports = check(resource(kind, f"{{template: {BAD_POD}}}"), 'extends = "pss-restricted"')
        return [[one.as_json() for one in found] for r in reports for found in r.findings.values()]

    assert findings("argoproj.io Rollout") == findings("apps Deployment")
    assert not only_workload(resource("a.example App", f"{{template: {BAD_POD}}}")).is_partial


@pytest.mark.parametrize(
    ("kind", "spec", "fields"),
    [
        (
            "argoproj.io Workflow",
            f"{{hostNetwork: true, volumes: [{ETC}], "
            f"templates: [{{container: {{image: a, {MOUNT}}}}}]}}",
            ["hostNetwork", "templates[0].container.volumeMounts[0]"],
        ),
        (
            "argoproj.io Workflow",
            f"{{volumes: [{ETC}], templates: [{{volumes: [{{name: v}}], script: {{{MOUNT}}}}}]}}",
            [],
        ),
        (
            "tekton.dev TaskRun",
            f"{{podTemplate: {{hostNetwork: true, volumes: [{ETC}]}}, "
            f"taskSpec: {{stepTemplate: {{{MOUNT}}}, steps: [{GOOD}]}}}}",
            ["podTemplate.hostNetwork", "taskSpec.stepTemplate.volumeMounts[0]"],
        ),
        (
            "tekton.dev PipelineRun",
            "{pipelineRef: {name: a}, taskRunSpecs: [{podTemplate: {hostNetwork: true}}]}",
            ["taskRunSpecs[0].podTemplate.hostNetwork"],
        ),
        (
            "tekton.dev Task",
            f"{{stepTemplate: {{{PRIVILEGED}}}, "
            "steps: [{image: a, securityContext: {privileged: false}}]}",
            [],
        ),
        (
            "sparkoperator.k8s.io SparkApplication",
            f"{{volumes: [{ETC}], driver: {{hostNetwork: true}}, executor: {{{MOUNT}}}}}",
            ["driver.hostNetwork", "executor.volumeMounts[0]"],
        ),
        ("a.example App", "{podTemplate: {spec: {hostPID: true}}}", ["podTemplate.spec.hostPID"]),
    ],
)
def test_a_pod_gets_its_fields_from_where_its_operator_takes_them(check, kind, spec, fields):
    reports = check(resource(kind, spec), "gates.host-network = false")
    assert refused_at(reports) == {f"spec.{place}" for place in fields}


@pytest.mark.parametrize(
    ("kind", "spec", "names"),
    [
        ("argoproj.io Workflow", f"{{templates: [{{container: {GOOD}}}]}}", ["main"]),
        (
            "tekton.dev Task",
            f"{{steps: [{GOOD}, {{image: a}}], sidecars: [{GOOD}]}}",
            ["step-c", "step-unnamed-1", "sidecar-c"],
        ),
        ("serving.knative.dev Revision", "{containers: [{image: a}]}", ["user-container"]),
        ("serving.kserve.io InferenceService", "{predictor: {sklearn: {}}}", ["kserve-container"]),
        ("trainer.kubeflow.org TrainJob", "{trainer: {image: a}}", ["node"]),
        ("sparkoperator.k8s.io SparkApplication", "{driver: {}}", ["spark-kubernetes-driver"]),
    ],
)
def test_a_container_has_the_name_that_its_operator_gives(check, kind, spec, names):
    assert [report.origin.container for report in check(resource(kind, spec))] == [None, *names]


def test_where_a_pod_may_run_is_read_from_its_own_fields():
    run = "{podTemplate: {runtimeClassName: gpu, nodeSelector: {a: b}}, taskSpec: " + TASK + "}"
    workload = only_workload(resource("tekton.dev TaskRun", run))
    spec = workload.pod["spec"]
    assert (spec["runtimeClassName"].text(), spec["nodeSelector"]["a"].path) == (
        "gpu",
        "spec.podTemplate.nodeSelector.a",
    )
    assert not (workload.is_partial or spec["nodeName"] or spec["tolerations"])


STRICT = """
extends = "pss-restricted"
[[rule]]
name = "registry"
unless.image = "registry.example/*"
refuse = "use our registry"
"""


@pytest.mark.parametrize(
    ("kind", "spec", "place"),
    [
        ("trainer.kubeflow.org TrainJob", "{trainer: {numNodes: 2}, runtimeRef: {}}", "runtimeRef"),
        ("serving.kserve.io InferenceService", "{predictor: {model: {}}}", "predictor.model"),
        ("tekton.dev Task", "{steps: [{ref: {name: a}}]}", "steps[0].ref"),
        (
            "argoproj.io Workflow",
            "{podSpecPatch: a, templates: [{container: {image: '{{inputs.parameters.a}}'}}]}",
            "podSpecPatch",
        ),
        (
            "a.example App",
            f"{{template: {{spec: {{containers: [{{{MOUNT}}}]}}}}}}",
            f"template.{FIRST}.volumeMounts[0].name",
        ),
    ],
)
def test_what_comes_from_elsewhere_is_named_and_refuses_nothing(check, kind, spec, place):
    reports = check(text := resource(kind, spec), STRICT)
    assert refused_at(reports) == set()
    assert f"spec.{place}" in open_at(reports) and only_workload(text).is_partial


def test_what_a_partial_pod_does_say_is_held_against_it(check):
    trainer = (
        "{trainer: {image: elsewhere/a}, podSpecOverrides: [{securityContext: {runAsUser: 0}}]}"
    )
    assert refused_at(check(resource("trainer.kubeflow.org TrainJob", trainer), STRICT)) == {
        "spec.trainer.image",
        "spec.podSpecOverrides[0].securityContext.runAsUser",
    }


@pytest.mark.parametrize(("pattern", "is_open"), [("a-worker-*", True), ("b", True), ("*", False)])
def test_a_rule_on_pods_names_is_open(check, pattern, is_open):
    policy = f'[[rule]]\nname = "r"\nmatch.pod = "{pattern}"\ngates.host-pid = true'
    reports = check(resource("argoproj.io Rollout", f"{{template: {GOOD_POD}}}"), policy)
    assert open_at(reports) == ({"metadata.name"} if is_open else set())


@pytest.mark.parametrize(
    ("kind", "spec", "place"),
    [
        ("kyverno.io ClusterPolicy", f"{{rules: [{{generate: {{data: {BAD_POD}}}}}]}}", "kind"),
        ("a.example Check", f"{{validate: {{pattern: {BAD_POD}}}}}", "kind"),
        ("a.example App", f"{{}}\nstatus: {{template: {BAD_POD}}}", "kind"),
        ("a.example Usage", "{containers: [{name: a, usage: 1}]}", "kind"),
        ("a.example App", f"{{patches: [{BAD_POD}]}}", "spec.patches"),
        ("helm.toolkit.fluxcd.io HelmRelease", f"{{values: {BAD_POD}}}", "spec.values"),
        ("a.example Cloud", "{containers: [{image: a, env: {A: b}}]}", "spec"),
        ("a.example Cloud", "{containers: [{image: a, tty: always}]}", "spec"),
        ("argoproj.io Rollout", "{workloadRef: {name: a}}", "kind"),
        ("argoproj.io Workflow", "{workflowTemplateRef: {name: a}}", "spec.workflowTemplateRef"),
        ("argoproj.io Workflow", "{executorPlugins: [{}]}", "spec.executorPlugins[0]"),
        ("tekton.dev Pipeline", "{tasks: [{taskRef: {name: a}}]}", "spec.tasks[0].taskRef"),
        ("trainer.kubeflow.org TrainJob", "{runtimeRef: {name: a}}", "spec.runtimeRef"),
        ("a.example Deep", "[" * 60 + BAD_POD + "]" * 60, "spec" + "[0]" * 40),
    ],
)
def test_what_is_no_pod_or_shows_none_is_passed_over_by_name(check, kind, spec, place):
    [report] = check(resource(kind, spec))
    assert (report.verdict, report.passed_over.path) == ("passed-over", place)


def test_a_definitions_schema_is_no_pod(check):
    definition = resource("apiextensions.k8s.io CustomResourceDefinition", f"{{a: {BAD_POD}}}")
    assert check(definition) == []


def test_a_fault_in_a_known_kinds_template_is_an_error(check):
    [report] = check(
        resource("argoproj.io Rollout", f"{{template: {BAD_POD}}}").replace("true", "a")
    )
    assert f":4: spec.template.{FIRST}.securityContext.privileged must be true" in report.error


@pytest.mark.slow
@examples(200)
@given(st.data())
def test_any_field_of_any_type_gives_a_report(check, data):
    kind, spec, _ = data.draw(st.sampled_from(KINDS))
    manifest = yaml.safe_load(resource(kind, spec))
    table, key = data.draw(st.sampled_from(list(places(manifest["spec"]))))
    table[key] = data.draw(st.sampled_from([None, True, 1, "", "a\0", [], [None], {}, {"a": []}]))
    reports = check(json.dumps(manifest), STRICT)
    assert reports and all(r.case or r.passed_over or "pods.yaml:1: " in r.error for r in reports)


def test_a_parameter_for_an_amount_hides_nothing(check):
    limits = 'computeResources: {limits: {memory: "$(params.m)", cpu: 2}}'
    step = f"{{name: c, image: a, {PRIVILEGED}, {limits}}}"
    reports = check(resource("tekton.dev TaskRun", f"{{taskSpec: {{steps: [{step}]}}}}"))
    assert refused_at(reports) == {"spec.taskSpec.steps[0].securityContext.privileged"}
    assert "spec.taskSpec.steps[0].computeResources.limits[memory]" in open_at(reports)
