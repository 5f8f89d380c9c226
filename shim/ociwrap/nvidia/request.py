"""Which GPUs a container asks for, by the rules of NVIDIA's own runtime.

The first channel that the policy trusts and that holds anything wins: annotations, then mounts,
then the variable. Channels are never merged.
"""

from __future__ import annotations

from ociwrap.lean import clean_path
from ociwrap.nvidia.hook_names import is_request_hook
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


def is_privileged(spec: Json) -> bool:
    """To NVIDIA, privileged means this and nothing else."""
    return "CAP_SYS_ADMIN" in items(spec, "process.capabilities.bounding")


def resolve_request(spec: Json, settings: Settings, decision: Decision) -> Request | None:
    annotated = _from_annotations(spec, tuple(settings["cdi.annotation-prefixes"]))
    if annotated and not all("=" in name for name in annotated.ids):
        ignore_request(decision, annotated.path, "ignored an annotation that holds no CDI name")
    elif annotated and settings["cdi.annotations"]:
        return annotated
    elif annotated:
        message = (
            "ignored a device request made by a CDI annotation, which a pod's author can write"
        )
        ignore_request(decision, annotated.path, message, "cdi.annotations = true")
    by_variable = _from_environment(spec, settings["nvidia.swarm-resources"])
    return _first_trusted(spec, _from_mounts(spec, decision), by_variable, decision)


def imex_channels(spec: Json, decision: Decision) -> Request | None:
    marked = [(n.removeprefix("imex/"), m) for n, m in _markers(spec) if n.startswith("imex/")]
    by_mounts = (
        Request([n for n, _ in marked], decision.mount_path(marked[0][1])) if marked else None
    )
    ids = [n for n in _split(environment(spec).get("NVIDIA_IMEX_CHANNELS", "")) if n != "all"]
    return _first_trusted(spec, by_mounts, Request(ids, "process.env") if ids else None, decision)


def ignore_request(decision: Decision, path: str, message: str, remedy: str = "") -> None:
    refuses = decision.is_enforcing and decision.settings["nvidia.on-ignored-request"] == "refuse"
    (decision.refuse if refuses else decision.warn)("nvidia.request-ignored", path, message, remedy)


def _first_trusted(
    spec: Json, by_mounts: Request | None, by_variable: Request | None, decision: Decision
) -> Request | None:
    settings = decision.settings
    hooks = items(spec, "hooks.prestart") + items(spec, "hooks.createRuntime")
    is_dockers = settings["nvidia.docker-hook"] and any(map(is_request_hook, hooks))
    for request, trusted, key, channel in (
        (
            by_mounts,
            settings["nvidia.visible-devices-as-volume-mounts"],
            "nvidia.visible-devices-as-volume-mounts",
            "a volume mount",
        ),
        (
            by_variable,
            settings["nvidia.visible-devices-envvar-when-unprivileged"]
            or is_privileged(spec)
            or is_dockers,
            "nvidia.visible-devices-envvar-when-unprivileged",
            "the environment of a container without CAP_SYS_ADMIN",
        ),
    ):
        if request and trusted:
            return request
        if request:
            message = f"ignored a device request made by {channel}"
            ignore_request(decision, request.path, message, f"{key} = true")
    return None


def _from_annotations(spec: Json, prefixes: tuple[str, ...]) -> Request | None:
    annotations = spec.get("annotations") or {}
    ids = _split(
        ",".join(annotations[key] for key in sorted(annotations) if key.startswith(prefixes))
    )
    return Request(ids, "annotations") if ids else None


def _markers(spec: Json) -> list[tuple[str, Json]]:
    """Each with its path below the markers' directory."""
    return [
        (target.removeprefix(_MARKERS + "/"), mount)
        for mount in items(spec, "mounts")
        if (target := destination(mount)).startswith(_MARKERS + "/")
        and (source := mount.get("source") or "").startswith("/")
        and clean_path(source) == "/dev/null"
    ]


def _from_mounts(spec: Json, decision: Decision) -> Request | None:
    ids, paths = [], []
    for name, mount in _markers(spec):
        if name.startswith("imex/"):
            continue
        if name.startswith("cdi/"):
            name = _cdi_name(name.removeprefix("cdi/"))
        if name:
            ids.append(name)
            paths.append(decision.mount_path(mount))
        else:
            message = "ignored a mount that is not of the form cdi/VENDOR/CLASS/NAME"
            ignore_request(decision, decision.mount_path(mount), message)
    return Request(ids, paths[0]) if ids else None


def _cdi_name(path: str) -> str:
    parts = path.split("/", 2)
    if len(parts) == 3:
        return f"{parts[0]}/{parts[1]}={parts[2]}"
    return path if len(parts) == 2 and "=" in parts[1] else ""


def _from_environment(spec: Json, swarm_resources: list[str]) -> Request | None:
    variables = environment(spec)
    if swarm := [variables[name] for name in swarm_resources if name in variables]:
        variables[_VARIABLE] = ",".join(swarm)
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
