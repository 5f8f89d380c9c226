"""Gives a request's devices when some are NVIDIA's: each from a CDI file, or from the driver."""

from __future__ import annotations

from ociwrap.nvidia.driver import find_driver
from ociwrap.nvidia.gpus import inject_gpus
from ociwrap.nvidia.kernel import NeedsCdiFile, NoDriver
from ociwrap.nvidia.request import DRIVER_KIND, GPU_KIND, GPU_KINDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.host.cdi_registry import CdiFile


def provide_with_gpus(case: Case, names: list[str], path: str) -> None:
    gpu_ids, qualified = [], []
    for name in names:
        kind, _, bare = name.partition("=") if "=" in name else (_kind_for(case, name), "", name)
        if kind == DRIVER_KIND and _needs_file(case) and _files(case, GPU_KIND):
            kind = GPU_KIND
        if kind == DRIVER_KIND or (kind in GPU_KINDS and not _files(case, kind)):
            gpu_ids.append(bare)
        elif "=" in name or bare != "none":
            qualified.append(f"{kind}={bare}")
    if qualified:
        from ociwrap.nvidia.cdi import NvidiaCdiEditor

        NvidiaCdiEditor(case).apply_devices(qualified, path)
    if gpu_ids:
        inject_gpus(case, gpu_ids, path)


def _kind_for(case: Case, name: str) -> str:
    """Choose the kind of a bare id. NVIDIA's generator can also write names such as gpu2."""
    if chosen := case.settings["nvidia.cdi-kind"]:
        return chosen
    word = name.lower()
    if word in ("all", "none") or word.startswith(("gpu-", "mig-")) or word[:1].isdecimal():
        return DRIVER_KIND
    is_in_file = any(file.index_of(name) is not None for file in _files(case, GPU_KIND))
    return GPU_KIND if is_in_file else DRIVER_KIND


def _needs_file(case: Case) -> bool:
    try:
        find_driver(case.host, case.settings).installation  # noqa: B018
    except NoDriver as error:
        return isinstance(error, NeedsCdiFile)
    return False


def _files(case: Case, kind: str) -> list[CdiFile]:
    from ociwrap.host.cdi_registry import cdi_registry

    return cdi_registry(case.host, case.settings).of_kind(kind)
