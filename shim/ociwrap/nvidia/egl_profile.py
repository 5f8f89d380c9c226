"""The profile that hides other GPUs from EGL and Vulkan, which fail at one they cannot open."""

from __future__ import annotations

from ociwrap.base.lean import is_within, join_path
from ociwrap.oci.access import (
    destination,
    is_read_only,
    items,
    mounts_at,
    new_mount,
    replace_mounts,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.host.image import ImageRoot
    from ociwrap.host.loader import LoaderPlan

_PATH = "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf"
_PROFILE = (
    '{"profiles": [{"name": "container", "settings": ["EGLVisibleDGPUDevices", %#x]}],\n'
    ' "rules": [{"pattern": [], "profile": "container"}]}\n'
)
_OPTIONS = ("ro", "nosuid", "nodev", "noexec", "bind")


def hide_other_gpus(case: Case, plan: LoaderPlan, image: ImageRoot, minors: set[int]) -> None:
    """Write the profile into the image. One that is there may be in use, so it is only covered."""
    mask = sum(1 << minor for minor in minors)
    profile = (_PROFILE % mask).encode()
    earlier = image.start_of(_PATH, len(profile) + 1)
    covers = [m for m in items(case.spec, "mounts") if is_within(_PATH, destination(m))]
    if covers and is_read_only(covers[-1]) and destination(covers[-1]) != _PATH:
        message = f"a read-only volume leaves no room for {_PATH}, so EGL may fail at other GPUs"
        case.warn("nvidia.incomplete", "mounts", message)
    elif earlier is None and not covers:
        plan.files[_PATH] = profile
    elif earlier != profile or covers:
        name = f"ociwrap-egl-{mask:x}.conf"
        source = join_path(case.host.bundle, name)
        mount = new_mount(_PATH, "bind", source, _OPTIONS)
        if mounts_at(case.spec, _PATH) != [mount]:
            replace_mounts(case.spec, mount)
            case.edit("nvidia.files", "mounts", f"mounted {_PATH}")

        def write() -> None:
            case.host.open_tree(case.host.bundle).write(f"/{name}", profile)

        work = f"write {source}", write
        case.effect("nvidia.loader", "mounts", "wrote the EGL profile into the bundle", work)
