"""Tells the pods that can run only on Windows, where there is no ociwrap."""

from ociwrap.manifests.fields import Field

_OS_LABELS = ("kubernetes.io/os", "beta.kubernetes.io/os")
_BUILD_LABEL = "node.kubernetes.io/windows-build"


def is_for_windows(spec: Field) -> bool:
    """A kubelet checks the selector and the affinity itself, even for a pod that names its node."""
    if named := spec["os"]["name"].text():
        return named == "windows"
    selector = spec["nodeSelector"]
    if selector[_BUILD_LABEL] or any(selector[label].text() == "windows" for label in _OS_LABELS):
        return True
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    terms = required["nodeSelectorTerms"].items()  # a node must meet any one of them
    return bool(terms) and all(
        any(map(_needs_windows, t["matchExpressions"].items())) for t in terms
    )


def _needs_windows(expression: Field) -> bool:
    key, operator = expression["key"].text(), expression["operator"].text()
    if key not in _OS_LABELS:
        return key == _BUILD_LABEL and operator in ("In", "Exists")
    values = {value.text() for value in expression["values"].items()}
    return values == {"windows"} if operator == "In" else operator == "NotIn" and "linux" in values
