"""Which GPUs a container asks for, by the rules of NVIDIA's own runtime.

The first channel that the policy trusts and that holds anything wins: CDI, by annotations or by our
own file's hooks, then mounts, then the variable. Channels are never merged. In a pod, allocated.py
decides about the last two.
"""

from __future__ import annotations

from ociwrap.base.lean import clean_path
from ociwrap.decision.case import Request
from ociwrap.decision.findings import Remedy
from ociwrap.decision.own_files import is_in_pod
from ociwrap.oci.access import environment, hooks_of, items
from ociwrap.oci.subject import may_be_dockers
from ociwrap.steps.devices.requests import ignore_request, split_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.decision.case import Case
    from ociwrap.oci.types import Hook, Mount, Spec

GPU_KIND = "nvidia.com/gpu"
# The driver answers for these unless a file defines the kind.
GPU_KINDS = (GPU_KIND, "k8s.device-plugin.nvidia.com/gpu", "management.nvidia.com/gpu")
# No CDI file is asked for this kind.
DRIVER_KIND = "runtime.nvidia.com/gpu"
_MARKERS = "/var/run/nvidia-container-devices"
VARIABLE, IMEX_VARIABLE = "NVIDIA_VISIBLE_DEVICES", "NVIDIA_IMEX_CHANNELS"
_TRUST_MOUNTS: Final = "nvidia.visible-devices-as-volume-mounts"
TRUST_VARIABLE: Final = "nvidia.visible-devices-envvar-when-unprivileged"
ANY_GPU = "that lets it take ANY GPU"


def is_privileged(spec: Spec) -> bool:
    """Whether the container is privileged as NVIDIA means it: by this capability alone."""
    return "CAP_SYS_ADMIN" in items(spec, "process.capabilities.bounding")


def is_legacy_image(variables: dict[str, str]) -> bool:
    """Whether this CUDA image is from before NVIDIA's variables, and so implies them."""
    return bool(variables.get("CUDA_VERSION") and not variables.get("NVIDIA_REQUIRE_CUDA"))


def is_request_hook(hook: Hook) -> bool:
    """Whether this is what `docker run --gpus` adds, beside NVIDIA_VISIBLE_DEVICES."""
    program = (hook.get("path") or "").rpartition("/")[2]
    return program in ("nvidia-container-runtime-hook", "nvidia-container-toolkit")


def read_hook_request(case: Case) -> None:
    """Take the GPUs that the engine has found in a file from `cdi generate`."""
    from ociwrap.oci.request_hook import FORMAT, is_own_request

    for path, hook in hooks_of(case.spec):
        if not is_own_request(hook):
            continue
        words, earlier = hook.get("args") or [], case.plan.request or Request([], path)
        if len(words) != 2 or words[0] != FORMAT:
            message = "a CDI file asks for a GPU in a form that this release does not know; "
            case.refuse("cdi.bad-file", path, message + "run 'ociwrap cdi generate' again")
        elif case.settings["devices.keep-allocated"]:
            case.plan.request = Request([*earlier.ids, f"{DRIVER_KIND}={words[1]}"], earlier.path)
        else:
            message = "ignored a device request that the engine made by a CDI file"
            ignore_request(case, path, message, Remedy("devices.keep-allocated", True))


def needs_allocation(case: Case) -> bool:
    return case.settings["nvidia.require-allocation"] and is_in_pod(case)


def read_gpu_request(case: Case) -> None:
    """Take the marker mounts, or else the variable, as the container's request."""
    refuses_ignored = case.settings["nvidia.on-ignored-request"] == "refuse"
    if case.manifest and (_trusts_variable(case) or refuses_ignored):
        case.manifest.needed_values.append(VARIABLE)
    by_mounts = if_mounts_count(case, _from_mounts(case))
    by_variable = _from_environment(case.spec, case.settings["nvidia.swarm-resources"])
    if (by_mounts or by_variable) and needs_allocation(case):
        case.plan.unproven = by_mounts, by_variable
    else:
        case.plan.request = by_mounts or if_variable_counts(case, by_variable)


def if_mounts_count(case: Case, asked: Request | None) -> Request | None:
    if not asked or case.settings[_TRUST_MOUNTS]:
        return asked
    message = "ignored a device request made by a volume mount"
    ignore_request(case, asked.path, message, Remedy(_TRUST_MOUNTS, True))
    return None


def if_variable_counts(case: Case, asked: Request | None) -> Request | None:
    if not asked or _trusts_variable(case):
        return asked
    if case.settings["nvidia.docker-hook"] and _has_dockers_hook(case.spec):
        return asked
    channel = "the environment of a container without CAP_SYS_ADMIN"
    message = f"ignored a device request made by {channel}"
    ignore_request(case, asked.path, message, Remedy(TRUST_VARIABLE, True, caution=ANY_GPU))
    return None


def _trusts_variable(case: Case) -> bool:
    return case.settings[TRUST_VARIABLE] or is_privileged(case.spec)


def _has_dockers_hook(spec: Spec) -> bool:
    """Under podman and CRI-O, the toolkit's hooks.d file adds the same hook to every container."""
    hooks = items(spec, "hooks.prestart") + items(spec, "hooks.createRuntime")
    return any(map(is_request_hook, hooks)) and may_be_dockers(spec)


def marker_name(source: str, target: str) -> str:
    """Return a mount's path below the markers' directory, or "" if it asks for no device."""
    path = clean_path(target)
    is_null = source.startswith("/") and clean_path(source) == "/dev/null"
    return path.removeprefix(_MARKERS + "/") if is_null and path.startswith(_MARKERS + "/") else ""


def marked_id(name: str) -> str:
    """Return the GPU id or the CDI name that a marker asks for, or "" if it is neither."""
    if name.startswith("imex/"):
        return ""
    if not name.startswith("cdi/"):
        return name
    parts = name.split("/", 3)[1:]
    if len(parts) == 3:
        return f"{parts[0]}/{parts[1]}={parts[2]}"
    return "/".join(parts) if len(parts) == 2 and "=" in parts[1] else ""


def markers(spec: Spec) -> list[tuple[str, Mount]]:
    """List the mounts that ask for devices, each with its path below their directory."""
    return [
        (name, mount)
        for mount in items(spec, "mounts")
        if (name := marker_name(mount.get("source") or "", mount["destination"]))
    ]


def _from_mounts(case: Case) -> Request | None:
    ids, paths = [], []
    for name, mount in markers(case.spec):
        if wanted := marked_id(name):
            ids.append(wanted)
            paths.append(case.mount_path(mount))
        elif not name.startswith("imex/"):
            message = "ignored a mount that is not of the form cdi/VENDOR/CLASS/NAME"
            ignore_request(case, case.mount_path(mount), message)
    return Request(ids, paths[0]) if ids else None


def _from_environment(spec: Spec, swarm_resources: list[str]) -> Request | None:
    variables = environment(spec)
    if swarm := [variables[name] for name in swarm_resources if name in variables]:
        variables[VARIABLE] = ",".join(swarm)
    if VARIABLE not in variables:
        return Request(["all"], "process.env") if is_legacy_image(variables) else None
    ids = ids_in(variables[VARIABLE])
    return Request(ids, "process.env") if ids else None


def ids_in(variable: str) -> list[str]:
    ids = split_names(variable)
    # The device plugin points the variable at the markers when it makes its request by mounts.
    if "void" in ids or ids == [_MARKERS]:
        return []
    return [name for name in ids if name in ("all", "none")][:1] or list(dict.fromkeys(ids))


def declines_gpus(spec: Spec) -> bool:
    """Whether the variable is void or empty."""
    variable = environment(spec).get(VARIABLE, _MARKERS)
    return variable != _MARKERS and not ids_in(variable)
