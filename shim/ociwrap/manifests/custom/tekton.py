"""Tekton: a task is a pod whose containers are its steps. Its run has the pod's own fields."""

from collections.abc import Iterator

from ociwrap.manifests.custom.composed import (
    Composed,
    Listed,
    absent,
    changed,
    joined,
    laid_over,
    named,
    picked,
)
from ociwrap.manifests.custom.template import Found, OpenPoint, Template
from ociwrap.manifests.fields import Field

_OF_THE_POD = (
    *("nodeSelector", "affinity", "tolerations", "runtimeClassName", "securityContext"),
    *("automountServiceAccountToken", "hostNetwork", "hostUsers"),
)
_OVERRIDES = ("stepSpecs", "sidecarSpecs", "stepOverrides", "sidecarOverrides", "computeResources")


def of_task(top: Field) -> Iterator[Found]:
    yield _awaiting_a_run(_pod(top["spec"], absent(top["spec"])))


def of_step_action(top: Field) -> Iterator[Found]:
    step = top["spec"]
    pod = Template(step, Composed(step, {"containers": Listed(step, [step])}), absent(step))
    pod.leave_all_open(step, "the Task that uses it has the rest of the pod")
    yield pod


def of_task_run(top: Field) -> Iterator[Found]:
    return _of_call(top["spec"], top["spec"]["podTemplate"], top["spec"])


def of_pipeline(top: Field) -> Iterator[Found]:
    for found in _of_tasks(top["spec"], absent(top["spec"])):
        yield _awaiting_a_run(found) if isinstance(found, Template) else found


def of_pipeline_run(top: Field) -> Iterator[Found]:
    run = top["spec"]
    if run["pipelineSpec"]:
        yield from _of_tasks(run["pipelineSpec"], run)
        return
    for own in (absent(run), *run["taskRunSpecs"].items()):
        if settings := _settings_of(run, own):
            yield _of_settings_alone(settings, run["pipelineRef"])
    yield OpenPoint(run["pipelineRef"], "the pipeline that it names is elsewhere")


def _of_tasks(pipeline: Field, run: Field) -> Iterator[Found]:
    by_task = {one["pipelineTaskName"].text(): one for one in run["taskRunSpecs"].items()}
    pipelines = [pipeline]
    for one in pipelines:  # which grows by those within it
        for task in one["tasks"].items() + one["finally"].items():
            if task["pipelineSpec"]:
                pipelines.append(task["pipelineSpec"])
            else:
                own = by_task.get(task["name"].text(), absent(run))
                yield from _of_call(task, _settings_of(run, own), own)


def _settings_of(run: Field, own: Field) -> Field:
    """Each field that a run gives for one task replaces that for all. v1beta1 has other names."""
    shared = run["taskRunTemplate"]["podTemplate"] or run["podTemplate"]
    given = own["podTemplate"] or own["taskPodTemplate"]
    if not given:
        return shared
    lists = {key: joined(given[key], shared[key], key) for key in ("env", "volumes")}
    return Composed(given, shared.children() | given.children() | lists)


def _of_call(call: Field, settings: Field, run: Field) -> Iterator[Found]:
    if call["taskSpec"]["steps"]:
        pod = _pod(call["taskSpec"], settings)
        for override in filter(None, (run[key] for key in _OVERRIDES)):
            pod.leave_open(override, "the run's own limits are not applied")
        yield pod
    elif settings:
        yield _of_settings_alone(settings, call["taskRef"] or call)
    else:
        yield OpenPoint(call["taskRef"] or call, "the task that it names is elsewhere")


def _of_settings_alone(settings: Field, reference: Field) -> Template:
    pod = Template(settings, picked(settings, *_OF_THE_POD), absent(settings))
    pod.leave_open(reference, "the steps are elsewhere, and only the podTemplate is judged")
    return pod


def _pod(task: Field, settings: Field) -> Template:
    containers = []
    for at, own in enumerate(task["steps"].items()):
        step = laid_over(own, task["stepTemplate"])
        variables = joined(settings["env"], step["env"], "env")
        name = own["name"].text() or f"unnamed-{at}"
        containers.append(
            _container(changed(step, env=Listed(step["env"], variables.items())), f"step-{name}")
        )
    for at, sidecar in enumerate(task["sidecars"].items()):
        containers.append(_container(sidecar, f"sidecar-{sidecar['name'].text() or at}"))
    spec = picked(settings, *_OF_THE_POD).children() | {
        "containers": Listed(task["steps"], containers),
        "volumes": Listed(task["volumes"], task["volumes"].items() + settings["volumes"].items()),
    }
    pod = Template(task, Composed(task, spec), absent(task))
    for step in task["steps"].items():
        if step["ref"]:
            pod.leave_open(step["ref"], "the StepAction that it names is elsewhere")
    return pod


def _container(step: Field, name: str) -> Field:
    return changed(named(step, name), resources=step["computeResources"] or step["resources"])


def _awaiting_a_run(pod: Template) -> Template:
    pod.leave_pod_open(pod.place, "the podTemplate of its run may set the pod's own fields")
    return pod
