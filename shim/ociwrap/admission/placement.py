"""Which nodes a pod could run on. What may change by itself, such as free room, does not count."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ociwrap.admission.objects import Node, Scheduling, Taint, Toleration
from ociwrap.manifests.fields import Field
from ociwrap.manifests.pod import Pod

# These come and go with a node's health, and a DaemonSet's pods are made to tolerate most of them.
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "ociwrap/")
_EVERY_TAINT = Toleration(operator="Exists")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class _Requirement(NamedTuple):
    key: str | None  # None for the node's name
    operator: str
    values: tuple[str, ...]

    def is_met_by(self, node: Node) -> bool:
        value = node.metadata.labels.get(self.key) if self.key else node.metadata.name
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            number, bound = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return number > bound if self.operator == "Gt" else number < bound


@dataclass(frozen=True)
class Placement:
    node_name: str
    selector: frozenset[tuple[str, str]]
    terms: tuple[tuple[_Requirement, ...], ...]  # of its node affinity. A node must meet one
    tolerations: frozenset[Toleration]
    resources: frozenset[str]  # of device plugins

    def fits(self, node: Node, offered: frozenset[str]) -> bool:
        """`offered` has the resources that any node has. Others may come in another way."""
        labels = node.metadata.labels
        if not (self.selector <= labels.items() and labels.get("kubernetes.io/os") != "windows"):
            return False
        if not self.resources & offered <= node.status.capacity.keys():
            return False
        if self.terms and not any(all(one.is_met_by(node) for one in t) for t in self.terms):
            return False
        return all(map(self._gets_past, node.spec.taints))

    def may_fit_pool(self, labels: Mapping[str, str]) -> bool:
        """Test a node that does not exist yet, of which only these labels are known."""
        return not self.node_name and all(labels.get(k, text) == text for k, text in self.selector)

    def narrowed_to(self, keys: set[str]) -> "Placement":
        """Keep only what it asks of these labels, and of ociwrap's."""

        def is_kept(key: str | None) -> bool:
            return key is not None and (key in keys or key.startswith("ociwrap/"))

        return Placement(
            self.node_name,
            frozenset(item for item in self.selector if is_kept(item[0])),
            tuple(tuple(one for one in term if is_kept(one.key)) for term in self.terms),
            frozenset([_EVERY_TAINT]),
            frozenset(),
        )

    def _gets_past(self, taint: Taint) -> bool:
        if taint.effect == "PreferNoSchedule" or taint.key.startswith(_PASSING_TAINTS):
            return True
        # The admission plugin ExtendedResourceToleration sees to a taint named after a resource.
        return taint.key in self.resources or any(_tolerates(t, taint) for t in self.tolerations)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    return toleration.operator not in ("", "Equal") or toleration.value == taint.value


def placement_of(pod: Pod, of_class: Scheduling) -> Placement:
    """The API server adds a RuntimeClass's scheduling to a pod, but not to a template."""
    spec, top = pod.spec, pod.workload.top["spec"]
    selector = {key: text.text() for key, text in spec["nodeSelector"].members().items()}
    tolerations = [*map(_toleration, spec["tolerations"].items()), *of_class.tolerations]
    # A queue, such as Kueue, adds tolerations to what it holds back.
    if spec["schedulingGates"].items() or top["suspend"].flag():
        tolerations = [_EVERY_TAINT]
    terms = spec["affinity"]["nodeAffinity"][_REQUIRED]["nodeSelectorTerms"].items()
    return Placement(
        spec["nodeName"].text(),
        frozenset((of_class.node_selector | selector).items()),
        tuple(map(_term, terms)),
        frozenset(tolerations),
        frozenset(name for container in pod.containers for name in container.plugin_resources),
    )


def _toleration(field: Field) -> Toleration:
    return Toleration(*(field[name].text() for name in ("key", "operator", "value", "effect")))


def _term(term: Field) -> tuple[_Requirement, ...]:
    def requirement(key: str | None, field: Field) -> _Requirement:
        values = tuple(value.text() for value in field["values"].items())
        return _Requirement(key, field["operator"].text(), values)

    return (
        *(requirement(one["key"].text(), one) for one in term["matchExpressions"].items()),
        *(requirement(None, one) for one in term["matchFields"].items()),
    )
