"""KubeRay's clusters, and Kubeflow's TrainJob. Kubeflow's older jobs are found by their shape."""

from collections.abc import Iterator

from ociwrap.manifests.custom.composed import Composed, Listed, absent, changed, named
from ociwrap.manifests.custom.template import Found, OpenPoint, Template
from ociwrap.manifests.fields import Field


def of_ray(top: Field) -> Iterator[Found]:
    """Read a RayCluster, a RayJob, a RayCronJob or a RayService."""
    spec = top["spec"]["jobTemplate"] or top["spec"]
    cluster = spec["rayClusterSpec"] or spec["rayClusterConfig"] or spec
    if head := cluster["headGroupSpec"]["template"]:
        yield _with_autoscaler(Template.at(head), cluster)
    workers = [group["template"] for group in cluster["workerGroupSpecs"].items()]
    yield from map(Template.at, filter(None, (*workers, spec["submitterPodTemplate"])))


def _with_autoscaler(head: Template, cluster: Field) -> Template:
    options, containers = cluster["autoscalerOptions"], head.spec["containers"].items()
    if cluster["enableInTreeAutoscaling"].flag() and options and containers:
        image = options["image"] or containers[0]["image"]
        containers.append(changed(named(options, "autoscaler"), image=image))
        head.spec = changed(head.spec, containers=Listed(head.spec["containers"], containers))
    return head


def of_train_job(top: Field) -> Iterator[Found]:
    spec, message = top["spec"], "its training runtime has the rest of the pod"
    parts = list(_parts_of(spec))
    for part in parts:
        part.leave_all_open(spec["runtimeRef"], message)
        yield part
    if not parts:
        yield OpenPoint(spec["runtimeRef"], "its training runtime has the pods")


def _parts_of(spec: Field) -> Iterator[Template]:
    if trainer := spec["trainer"]:
        container = changed(named(trainer, "node"), resources=trainer["resourcesPerNode"])
        pod = Composed(trainer, {"containers": Listed(trainer, [container])})
        yield Template(trainer, pod, absent(trainer))
    # Three releases have had three names for these.
    yield from (Template(one, one, absent(one)) for one in spec["podSpecOverrides"].items())
    yield from map(Template.at, spec["podTemplateOverrides"].items())
    for patch in spec["runtimePatches"].items():
        for job in patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"].items():
            if template := job["template"]["spec"]["template"]:
                yield Template.at(template)
