"""Which GPUs a container asks for, by the rules of NVIDIA's own runtime.

The first channel that the policy trusts and that holds anything wins: annotations, then mounts,
then the variable. Channels are never merged.
"""

from __future__ import annotations

from ociwrap.lean import clean_path
from ociwrap.spec.access import destination, environment, items

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

_MARKERS = "/var/run/nvidia-container-devices"
_VARIABLE = "NVIDIA_VISIBLE_DEVICES"


class Request:
    def __init__(self, ids: list[str], path: str) -> None:
        self.ids = list(dict.fromkeys(ids))
        self.path = path


def resolve_request(spec: Json, settings: Settings, decision: Decision) -> Request | None:
    # To NVIDIA, privileged means this and nothing else.
    privileged = "CAP_SYS_ADMIN" in items(spec, "process.capabilities.bounding")
    channels = (
        (
            _from_annotations(spec),
            settings["cdi.annotations"],
            "cdi.annotations",
            "a CDI annotation, which a pod's author can write",
        ),
        (
            _from_mounts(spec, decision),
            settings["nvidia.visible-devices-as-volume-mounts"],
            "nvidia.visible-devices-as-volume-mounts",
            "a volume mount",
        ),
        (
            _from_environment(spec),
            privileged or settings["nvidia.visible-devices-envvar-when-unprivileged"],
            "nvidia.visible-devices-envvar-when-unprivileged",
            "the environment of a container without CAP_SYS_ADMIN",
        ),
    )
    for request, trusted, key, channel in channels:
        if request and trusted:
            return request
        if request:
            message = f"ignored a device request made by {channel}"
            decision.warn("nvidia.request-ignored", request.path, message, f"{key} = true")
    return None


def _from_annotations(spec: Json) -> Request | None:
    annotations = spec.get("annotations") or {}
    values = [annotations[key] for key in sorted(annotations) if key.startswith("cdi.k8s.io/")]
    ids = _split(",".join(values))
    return Request(ids, "annotations") if ids else None


def _from_mounts(spec: Json, decision: Decision) -> Request | None:
    ids, paths = [], []
    for mount in items(spec, "mounts"):
        source, target = mount.get("source") or "", destination(mount)
        if not source.startswith("/") or clean_path(source) != "/dev/null":
            continue
        name = target.removeprefix(_MARKERS + "/")
        if name == target or name.startswith("imex/"):
            continue
        if name.startswith("cdi/"):
            name = _cdi_name(name.removeprefix("cdi/"))
        if name:
            ids.append(name)
            paths.append(decision.mount_path(mount))
        else:
            message = "ignored a mount that is not of the form cdi/VENDOR/CLASS/NAME"
            decision.warn("nvidia.request-ignored", decision.mount_path(mount), message)
    return Request(ids, paths[0]) if ids else None


def _cdi_name(path: str) -> str:
    parts = path.split("/", 2)
    if len(parts) == 3:
        return f"{parts[0]}/{parts[1]}={parts[2]}"
    return path if len(parts) == 2 and "=" in parts[1] else ""


def _from_environment(spec: Json) -> Request | None:
    variables = environment(spec)
    if _VARIABLE not in variables:
        is_legacy_image = variables.get("CUDA_VERSION") and not variables.get("NVIDIA_REQUIRE_CUDA")
        return Request(["all"], "process.env") if is_legacy_image else None
    ids = _split(variables[_VARIABLE])
    # The device plugin points the variable at the markers when it makes its request by mounts.
    if not ids or "void" in ids or ids == [_MARKERS]:
        return None
    return Request([name for name in ids if name in ("all", "none")][:1] or ids, "process.env")


def _split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
