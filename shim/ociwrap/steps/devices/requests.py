"""Requests for CDI devices by annotation, for any vendor."""

from __future__ import annotations

from ociwrap.decision.case import Case, Request
from ociwrap.decision.findings import Remedy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.host.allocations import Allocation


def read_annotated_request(case: Case) -> None:
    """Take the CDI names in the annotations as the container's request, if they are trusted."""
    annotations = case.spec.get("annotations") or {}
    prefixes = tuple(case.settings["cdi.annotation-prefixes"])
    if case.manifest:
        asking = (key for key in case.manifest.annotations if key.startswith(prefixes))
        case.manifest.needed_annotations.update(asking)
    texts = [annotations[key] for key in sorted(annotations) if key.startswith(prefixes)]
    if not (names := split_names(",".join(texts))):
        return
    if not all("=" in name for name in names):
        ignore_request(case, "annotations", "ignored an annotation that holds no CDI name")
    elif case.settings["cdi.annotations"]:
        case.plan.request = Request(names, "annotations")
    else:
        with case.reading("annotations"):
            _keep_allocated(case, names)


def _keep_allocated(case: Case, names: list[str]) -> None:
    own = _allocated_names(case)
    if given := [name for name in names if name in own]:
        case.plan.request = Request(given, "annotations")
    if given != names:
        channel = "a CDI annotation, which a pod's author can write"
        message = f"ignored a device request made by {channel}"
        ignore_request(case, "annotations", message, Remedy("cdi.annotations", True))


def _allocated_names(case: Case) -> list[str]:
    """Leave out a kind that no file here defines: the engine may look in other directories."""
    keys: Final = ("nvidia.require-allocation", "devices.keep-allocated")
    if not (case.subject.namespace and all(case.settings[key] for key in keys)):
        return []
    from ociwrap.decision.allocated import Allocated
    from ociwrap.host.cdi_registry import cdi_registry

    names = allocated_cdi_names(case.shared(Allocated).to_container)
    return [n for n in names if cdi_registry(case.host, case.settings).of_kind(n.partition("=")[0])]


def allocated_cdi_names(answer: Allocation) -> list[str]:
    texts = [text for key, text in answer.annotations if "cdi.k8s.io/" in key]
    return list(dict.fromkeys(answer.cdi_devices + split_names(",".join(texts))))


def ignore_request(case: Case, path: str, message: str, remedy: Remedy | None = None) -> None:
    """Report a request that is not honoured. The key and the id are the same for every vendor."""
    refuses = case.is_enforcing and case.settings["nvidia.on-ignored-request"] == "refuse"
    (case.refuse if refuses else case.warn)("nvidia.request-ignored", path, message, remedy)


def split_names(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
