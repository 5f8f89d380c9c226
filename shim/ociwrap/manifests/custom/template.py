"""A pod as a custom resource gives it, and what is assumed for all that it leaves out."""

import re
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ociwrap.base.errors import shorten
from ociwrap.manifests.custom.composed import (
    Composed,
    Listed,
    absent,
    assumed,
    changed,
    laid_over,
    named,
)
from ociwrap.manifests.fields import Field

CONTAINER_LISTS = ("initContainers", "containers")
# As Argo, Tekton, and Katib or OpenShift write one. Kubernetes' own $(NAME) has no dot.
_PARAMETER = re.compile(r"\{\{|\$\([a-z]+[.\[]|\$\{")
# What may come from elsewhere is taken at its best, so only what the author wrote is refused.
_BEST_OF_A_POD = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_BEST_OF_A_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


class OpenPoint(NamedTuple):
    field: Field
    message: str


@dataclass
class Template:
    place: Field  # where it stands in the object
    spec: Field
    metadata: Field
    open_points: list[OpenPoint] = field(default_factory=list)
    namespace: str = ""  # that of an object within the object
    claims: list[Field] = field(default_factory=list)  # templates of claims, as a StatefulSet's

    @classmethod
    def at(cls, place: Field) -> "Template":
        """Take a template as Kubernetes spells it."""
        return cls(place, place["spec"], place["metadata"])

    def leave_open(self, place: Field, message: str) -> None:
        self.open_points.append(OpenPoint(place, message))

    def leave_pod_open(self, place: Field, message: str) -> None:
        """Say that the pod's own settings may come from elsewhere."""
        self.leave_open(place, message)
        self.spec = _at_its_best(self.spec, _BEST_OF_A_POD)

    def leave_all_open(self, place: Field, message: str) -> None:
        """Say that the containers' settings may too."""
        self.leave_pod_open(place, message)
        for key in CONTAINER_LISTS:
            containers = [_at_its_best(one, _BEST_OF_A_CONTAINER) for one in self.spec[key].items()]
            self.spec = changed(self.spec, **{key: Listed(self.spec[key], containers)})

    def complete(self) -> Field:
        """Return the whole template, and add a point for each thing that had to be assumed."""
        numbers, lists = count(), {}
        for key in CONTAINER_LISTS:
            containers = [self._container(one, next(numbers)) for one in self.spec[key].items()]
            lists[key] = Listed(self.spec[key], containers)
        mounts = [m for each in lists.values() for c in each.items() for m in _mounts_of(c)]
        spec = changed(self.spec, **lists, volumes=self._volumes(mounts))
        return Composed(self.place, {"metadata": self.metadata, "spec": spec})

    def _container(self, container: Field, number: int) -> Field:
        image = container["image"]
        if _PARAMETER.search(image.text()):
            self.leave_open(image, "a parameter gives the image")
            container = changed(container, image=absent(image))
        elif not image.text():
            self.leave_pod_open(image, "its operator gives the image, and may set more")
            container = _at_its_best(container, _BEST_OF_A_CONTAINER)
        if not container["name"].text():
            self.leave_open(container["name"], "its operator names this container")
            container = named(container, f"unnamed-{number}")
        container = changed(container, resources=self._resources(container["resources"]))
        variables = [_variable(one) for one in container["env"].items()]
        return changed(container, env=Listed(container["env"], variables))

    def _resources(self, resources: Field) -> Field:
        for kind in ("limits", "requests"):
            for name, amount in resources[kind].members().items():
                if amount.is_text and _PARAMETER.search(amount.text()):
                    self.leave_open(amount, "a parameter gives the amount; it is taken to be small")
                    amounts = changed(resources[kind], **{name: assumed(amount, "1m")})
                    resources = changed(resources, **{kind: amounts})
        return resources

    def _volumes(self, mounts: list[Field]) -> Field:
        volumes = {one["name"].required().text(): one for one in self.spec["volumes"].items()}
        for claim in self.claims:
            name = claim["metadata"]["name"].text()
            volumes.setdefault(name, assumed(claim, {"name": name, "persistentVolumeClaim": {}}))
        for mount in mounts:
            name = mount["name"].required().text()
            if name not in volumes:
                message = f"its operator gives the volume {shorten(name)}, taken to be no hostPath"
                self.leave_open(mount["name"], message)
                volumes[name] = assumed(mount, {"name": name})
            elif path := volumes[name]["hostPath"]["path"]:
                for part in (path, mount["subPath"]):
                    if _PARAMETER.search(part.text()):
                        self.leave_open(part, "a parameter gives the path; it is judged as written")
        return Listed(self.spec["volumes"], [one for name, one in volumes.items() if name])


# What a reader finds: a pod, or a place that leads to pods which the object does not show.
Found = Template | OpenPoint


def _at_its_best(owner: Field, best: object) -> Field:
    context = owner["securityContext"]
    return changed(owner, securityContext=laid_over(context, assumed(context, best)))


def _mounts_of(container: Field) -> list[Field]:
    return container["volumeMounts"].items()


def _variable(variable: Field) -> Field:
    """A parameter's value is as unknown as one from a ConfigMap."""
    is_open = _PARAMETER.search(variable["value"].text())
    return changed(variable, valueFrom=variable["value"]) if is_open else variable
