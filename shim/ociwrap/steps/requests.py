"""Device requests: each name goes to a CDI file, or to the driver."""

from __future__ import annotations

from ociwrap.host import Unreadable
from ociwrap.nvidia.request import resolve_request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

# The driver answers for these unless a file defines the kind, and for the last one always.
_GPU_KINDS = ("nvidia.com/gpu", "k8s.device-plugin.nvidia.com/gpu", "runtime.nvidia.com/gpu")


def inject_requested(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    if request := resolve_request(spec, settings, decision):
        provide(request.ids, request.path, host, decision)


def provide(names: list[str], path: str, host: Host, decision: Decision) -> None:
    try:
        gpu_ids, qualified = _sort(names, host, decision.settings)
        if qualified:
            from ociwrap.steps.cdi_edits import apply_devices

            apply_devices(qualified, path, host, decision)
        if gpu_ids:
            from ociwrap.steps.gpus import inject_gpus

            inject_gpus(gpu_ids, path, host, decision)
    except Unreadable as error:
        decision.cannot_judge(path, error)


def _sort(names: list[str], host: Host, settings: Settings) -> tuple[list[str], list[str]]:
    gpu_ids, qualified = [], []
    for name in names:
        kind, is_qualified, bare = name.partition("=")
        if not is_qualified:
            gpu_ids.append(name)
        elif kind == _GPU_KINDS[-1] or (
            kind in _GPU_KINDS and not host.cdi(settings).of_kind(kind)
        ):
            gpu_ids.append(bare)
        else:
            qualified.append(name)
    return gpu_ids, qualified
