"""Finds a custom resource's pods: by a reader for its kind, or else by their shape."""

import re
from collections.abc import Callable, Iterator

from ociwrap.manifests.custom import argo, serving, spark, tekton, training
from ociwrap.manifests.custom.composed import absent
from ociwrap.manifests.custom.template import CONTAINER_LISTS, Found, OpenPoint, Template
from ociwrap.manifests.fields import Field

_READERS: dict[str, dict[str, Callable[[Field], Iterator[Found]]]] = {
    "argoproj.io": {
        "Workflow": argo.of_workflow,
        "CronWorkflow": argo.of_cron_workflow,
        "WorkflowTemplate": argo.of_workflow_template,
        "ClusterWorkflowTemplate": argo.of_workflow_template,
    },
    "ray.io": dict.fromkeys(("RayCluster", "RayJob", "RayCronJob", "RayService"), training.of_ray),
    "serving.knative.dev": {
        "Service": serving.of_knative_service,
        "Configuration": serving.of_knative_service,
        "Revision": serving.of_knative_revision,
    },
    "serving.kserve.io": {"InferenceService": serving.of_inference_service},
    "sparkoperator.k8s.io": {
        "SparkApplication": spark.of_application,
        "ScheduledSparkApplication": spark.of_scheduled_application,
    },
    "tekton.dev": {
        "Task": tekton.of_task,
        "ClusterTask": tekton.of_task,
        "StepAction": tekton.of_step_action,
        "TaskRun": tekton.of_task_run,
        "Pipeline": tekton.of_pipeline,
        "PipelineRun": tekton.of_pipeline_run,
    },
    "trainer.kubeflow.org": {"TrainJob": training.of_train_job},
}
# In these, what has a pod's shape is known to be one.
KNOWN_GROUPS = (
    *_READERS,
    *("kubeflow.org", "batch.volcano.sh", "jobset.x-k8s.io", "leaderworkerset.x-k8s.io"),
)
# Their objects describe other objects' pods.
_ABOUT_PODS = re.compile(r"(^|\.)(kyverno\.io|gatekeeper\.sh|kubewarden\.io|metrics\.k8s\.io)$")
_NO_POD_BELOW = (
    *("status", "metadata", "schema", "openAPIV3Schema", "pattern", "anyPattern"),
    *(*CONTAINER_LISTS, "ephemeralContainers", "volumes", "affinity"),
)
_PATCH = re.compile(r"^patch|Patch")
_OF_A_CONTAINER = ("image", "securityContext", "volumeMounts", "command", "env", "resources")
_OF_A_POD = ("hostNetwork", "hostPID", "hostIPC", "securityContext")
_DEEPEST = 40


def pods_in(top: Field, group: str, kind: str) -> Iterator[Found]:
    return _of_object(top, group, kind, 0)


def _of_object(top: Field, group: str, kind: str, depth: int) -> Iterator[Found]:
    if reader := _READERS.get(group, {}).get(kind):
        yield from reader(top)
    elif not _ABOUT_PODS.search(group):
        yield from _below(top, depth, [])


def _below(parent: Field, depth: int, claims: list[Field]) -> Iterator[Found]:
    if depth > _DEEPEST:
        yield OpenPoint(parent, "it is nested too deeply to be searched")
        return
    if parent.is_list:
        children = [("", item) for item in parent.items()]
    else:
        children = list(parent.children().items())
        claims = _mappings_in(parent["volumeClaimTemplates"]) or claims
    for key, child in children:
        if _PATCH.search(key) and child:
            yield OpenPoint(child, "a patch is not applied")
        elif key in ("values", "valuesObject") and child.is_mapping:
            yield OpenPoint(
                child, "a chart's values are not rendered; check what helm makes of them"
            )
        elif key in _NO_POD_BELOW:
            continue
        elif child.is_list:
            yield from _below(child, depth + 1, claims)
        elif child.is_mapping and child["apiVersion"].is_text and child["kind"].is_text:
            yield from _of_inner_object(child, depth + 1)
        elif child.is_mapping:
            yield from _of_mapping(parent, key, child, depth + 1, claims)


def _of_inner_object(inner: Field, depth: int) -> Iterator[Found]:
    group = inner["apiVersion"].text().rpartition("/")[0]
    metadata = inner["metadata"]
    for found in _of_object(inner, group, inner["kind"].text(), depth):
        if isinstance(found, Template) and metadata.is_mapping and metadata["namespace"].is_text:
            found.namespace = found.namespace or metadata["namespace"].text()
        yield found


def _of_mapping(
    parent: Field, key: str, child: Field, depth: int, claims: list[Field]
) -> Iterator[Found]:
    # The object's own spec is a template's only if the object is a Pod, within another.
    is_pod = key == "spec" and parent["kind"].is_text and parent["kind"].text() == "Pod"
    is_template = is_pod or (key == "spec" and depth > 1 and not parent["kind"])
    deeper = list(_below(child, depth, claims))
    has_pods_below = any(isinstance(one, Template) for one in deeper)
    if _has_containers(child) or (is_template and not has_pods_below and _has_pod_fields(child)):
        pod = Template.at(parent) if is_template else Template(child, child, absent(child))
        pod.claims = claims
        if not (is_template and child["containers"]):
            pod.leave_all_open(child, "its operator has the rest of the pod")
        yield pod
    yield from deeper


def _mappings_in(field: Field) -> list[Field]:
    return [item for item in field.items() if item.is_mapping] if field.is_list else []


def _has_containers(spec: Field) -> bool:
    containers = (one for key in CONTAINER_LISTS for one in _mappings_in(spec[key]))
    return any(container[key] for container in containers for key in _OF_A_CONTAINER)


def _has_pod_fields(spec: Field) -> bool:
    return bool(_mappings_in(spec["containers"])) or any(spec[key] for key in _OF_A_POD)
