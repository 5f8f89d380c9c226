"""Recognises the hooks of NVIDIA's toolkit. ociwrap does their work, and never runs them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.spec.access import Json


def _program(hook: Json) -> str:
    return (hook.get("path") or "").rpartition("/")[2]


def is_request_hook(hook: Json) -> bool:
    """What `docker run --gpus` adds, beside NVIDIA_VISIBLE_DEVICES."""
    return _program(hook) in ("nvidia-container-runtime-hook", "nvidia-container-toolkit")


def is_cdi_hook(hook: Json) -> bool:
    return _program(hook) in ("nvidia-cdi-hook", "nvidia-ctk")
