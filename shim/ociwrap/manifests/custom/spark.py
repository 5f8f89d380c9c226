"""The Spark operator: the driver and the executors are each a pod, spelt in fields of their own."""

from collections.abc import Iterator

from ociwrap.manifests.custom.composed import Composed, Listed, changed, laid_over, named, picked
from ociwrap.manifests.custom.template import Found, Template
from ociwrap.manifests.fields import Field

_OF_THE_POD = ("hostNetwork", "shareProcessNamespace", "affinity", "tolerations", "initContainers")


def of_application(top: Field) -> Iterator[Found]:
    return _pods(top["spec"])


def of_scheduled_application(top: Field) -> Iterator[Found]:
    return _pods(top["spec"]["template"])


def _pods(application: Field) -> Iterator[Found]:
    for role in ("driver", "executor"):
        if application[role]:
            yield _pod(application, application[role], f"spark-kubernetes-{role}")


def _pod(application: Field, role: Field, name: str) -> Template:
    base = role["template"]["spec"]
    others = base["containers"].items()
    main = picked(role, "env", "volumeMounts", "securityContext")
    main = changed(main, image=role["image"] or application["image"])
    if others:  # Spark takes the one with its name, or else the first
        own = next((one for one in others if one["name"].text() == name), others[0])
        others.remove(own)
        main = laid_over(main, own)
    spec = picked(role, *_OF_THE_POD).children() | {
        "securityContext": role["podSecurityContext"],
        "nodeSelector": laid_over(role["nodeSelector"], application["nodeSelector"]),
        "volumes": application["volumes"],
    }
    containers = Listed(role, [named(main, name), *others, *role["sidecars"].items()])
    whole = changed(laid_over(Composed(role, spec), base), containers=containers)
    pod = Template(
        role, whole, laid_over(picked(role, "annotations"), role["template"]["metadata"])
    )
    pod.leave_open(role, "Spark works out the limits, and its configuration may add to the pod")
    return pod
