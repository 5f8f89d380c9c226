"""Settles what the image needs for mounted libraries to load, and records it as one effect."""

from __future__ import annotations

from ociwrap.host import Unreadable
from ociwrap.image.loader import carry_out, system_directory
from ociwrap.lean import clean_path, is_within, join_path
from ociwrap.spec.access import destination, is_bind, items, lookup, namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.image.loader import LoaderPlan
    from ociwrap.image.root import ImageRoot
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

_PROFILE_PATH = "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf"
_PROFILE = (
    '{"profiles": [{"name": "container", "settings": ["EGLVisibleDGPUDevices", %#x]}],\n'
    ' "rules": [{"pattern": [], "profile": "container"}]}\n'
)


def prepare_loader(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    plan = decision.loader_plan()
    try:
        _add_folders(plan, spec, host)
        _replace_links_in_dev(plan, spec, decision)
        image = host.image(lookup(spec, "root.path") or "rootfs")
        if not image:  # the runtime will say so
            if decision.advisory:
                decision.warn("host.unreadable", "root.path", "not judged: the image is missing")
            return
        _settle(plan, image, spec, decision)
    except Unreadable as error:
        decision.cannot_judge("root.path", error)
        return
    except OSError as error:
        decision.cannot_judge("root.path", Unreadable(f"the image's {error.filename}", error))
        return
    if plan.links or plan.libraries or plan.files:
        message = (
            f"gave the image {len(plan.links)} links, "
            f"and its loader {len(plan.libraries)} libraries"
        )
        decision.effect("nvidia.loader", "root.path", message, lambda: carry_out(plan, image))


def _add_folders(plan: LoaderPlan, spec: Json, host: Host) -> None:
    """What ldconfig would make of the libraries that are mounted there."""
    for mount in filter(is_bind, items(spec, "mounts") if plan.folders else ()):
        folder, _, name = destination(mount).rpartition("/")
        source = mount.get("source") or ""
        if folder not in plan.folders or ".so" not in name or not host.is_regular(source):
            continue
        if soname := host.soname(source):
            plan.libraries.setdefault(soname, f"{folder}/{soname}")
            plan.links.setdefault(f"{folder}/{soname}", name)
    for path in plan.links:
        folder, _, name = path.rpartition("/")
        if folder in plan.folders and name.startswith("lib") and ".so" in name:
            plan.libraries.setdefault(name, path)


def _replace_links_in_dev(plan: LoaderPlan, spec: Json, decision: Decision) -> None:
    """The runtime covers the image's /dev, so a link there becomes a second node."""
    nodes = {clean_path(node["path"]): node for node in items(spec, "linux.devices")}
    for path in [path for path in plan.links if is_within(path, "/dev")]:
        target = clean_path(join_path(path.rpartition("/")[0], plan.links.pop(path)))
        if target in nodes and path not in nodes and not namespace(spec, "user"):
            spec["linux"]["devices"].append(nodes[target] | {"path": path})
            decision.edit("nvidia.hook", "linux.devices", f"added {path} for {target}")


def _settle(plan: LoaderPlan, image: ImageRoot, spec: Json, decision: Decision) -> None:
    directory, relative = system_directory(image), set(plan.links)
    mounted = {destination(mount) for mount in items(spec, "mounts")}
    links = {join_path(directory, path): target for path, target in plan.links.items()}
    plan.links = {path: target for path, target in links.items() if path not in mounted}
    if "libcuda.so" in relative:  # older Triton looks for it in the directories of the cache
        plan.libraries["libcuda.so"] = f"{directory}/libcuda.so"
    if plan.compat and decision.settings["nvidia.cuda-compat"] and image.has(plan.compat[0]):
        from ociwrap.image.cuda_compat import compat_libraries

        if newer := compat_libraries(image, *plan.compat):
            plan.libraries = newer | plan.libraries | newer
            message = f"ranked the image's {plan.compat[0]} above the host's driver"
            decision.effect("nvidia.cuda-compat", "root.path", message, None)
    if plan.hides_other_gpus:  # EGL and Vulkan fail at a GPU that they can see and not open
        names = {
            clean_path(n["path"]).removeprefix("/dev/nvidia") for n in items(spec, "linux.devices")
        }
        mask = sum(1 << int(name) for name in names if name.isdecimal() and len(name) <= 2)
        plan.files[_PROFILE_PATH] = (_PROFILE % mask).encode()
