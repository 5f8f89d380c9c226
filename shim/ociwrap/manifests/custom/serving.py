"""Knative Serving and KServe."""

from collections.abc import Iterator

from ociwrap.manifests.custom.composed import Listed, changed, joined, named, picked
from ociwrap.manifests.custom.template import Found, Template
from ociwrap.manifests.fields import Field

# Each is a container, which KServe lays over that of a ServingRuntime.
_SERVERS = (
    *("model", "sklearn", "xgboost", "tensorflow", "pytorch", "triton", "onnx", "huggingface"),
    *("pmml", "lightgbm", "paddle", "art"),
)
_KSERVE_CONTAINER = "kserve-container"


def of_knative_service(top: Field) -> Iterator[Found]:
    if top["spec"]["template"]:
        yield from of_knative_revision(top["spec"]["template"])


def of_knative_revision(top: Field) -> Iterator[Found]:
    pod = Template.at(top)
    pod.spec = changed(
        pod.spec,
        containers=_numbered(pod.spec["containers"], "user-container"),
        initContainers=_numbered(pod.spec["initContainers"], "init-container"),
    )
    yield pod


def _numbered(place: Field, stem: str) -> Field:
    containers = place.items()
    names = [f"{stem}-{at}" for at in range(len(containers))] if containers[1:] else [stem]
    taken = {one["name"].text() for one in containers}
    free = (name for name in names if name not in taken)
    return Listed(place, [c if c["name"].text() else named(c, next(free)) for c in containers])


def of_inference_service(top: Field) -> Iterator[Found]:
    spec = top["spec"]
    parts = [spec[key] for key in ("predictor", "transformer", "explainer")]
    parts += [canary["predictor"] for canary in spec["canary"].items()]
    for part in filter(None, parts):
        yield _component(part)
        if workers := part["workerSpec"]:
            pod = Template(workers, workers, picked(part, "annotations"))
            pod.leave_all_open(workers, "its ServingRuntime has the rest of the pod")
            yield pod


def _component(part: Field) -> Template:
    servers = [part[key] for key in _SERVERS if part[key]][:1]
    containers = part["containers"].items()
    if servers:
        own = Listed(servers[0], [named(servers[0], _KSERVE_CONTAINER)])
        containers = joined(own, part["containers"], "containers").items()
    elif containers and not containers[0]["name"].text():
        containers[0] = named(containers[0], _KSERVE_CONTAINER)
    spec = changed(part, containers=Listed(part["containers"], containers))
    pod = Template(part, spec, picked(part, "annotations"))
    for server in servers:
        pod.leave_all_open(server, "its ServingRuntime has the rest of the pod")
    return pod
