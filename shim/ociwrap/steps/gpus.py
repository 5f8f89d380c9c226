"""Gives a container the NVIDIA GPUs that it asked for, with the driver's files."""

from __future__ import annotations

import posix

from ociwrap.errors import shorten, summarise
from ociwrap.host import Unreadable
from ociwrap.nvidia.request import resolve_request
from ociwrap.spec.access import destination, insert_mount, items, lookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.nvidia.driver import Driver, Gpu
    from ociwrap.nvidia.request import Request
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

_CDI_KINDS = ("nvidia.com/gpu", "runtime.nvidia.com/gpu", "k8s.device-plugin.nvidia.com/gpu")
_MOUNT_OPTIONS = ("ro", "nosuid", "nodev", "bind", "rprivate")


def inject_gpus(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    request = resolve_request(spec, settings, decision)
    if not request:
        return
    from ociwrap.nvidia.driver import NoDriver

    try:
        driver = host.nvidia_driver(settings)
        gpus = _select(request, driver, decision)
        if gpus is not None:
            _add_nodes(spec, gpus, driver, request, decision)
            _mount_driver(spec, driver, host, decision)
    except NoDriver as error:
        decision.refuse("nvidia.no-driver", request.path, f"a GPU is requested, but {error}")
    except Unreadable as error:
        decision.cannot_judge(request.path, error)


def _select(request: Request, driver: Driver, decision: Decision) -> list[Gpu] | None:
    """None when any id is unknown: a selection never falls back to more or to other GPUs."""
    selected: dict[int, Gpu] = {}
    for name in request.ids:
        kind, is_qualified, bare = name.rpartition("=")
        wanted = bare.lower() if not is_qualified or kind in _CDI_KINDS else None
        found = [gpu for gpu in driver.gpus if wanted in ("all", *gpu.names)]
        if not found and wanted != "none":
            known = [f"{gpu.index} ({gpu.uuid or 'no UUID yet'})" for gpu in driver.gpus]
            decision.refuse(
                "nvidia.unknown-device",
                request.path,
                f'"{shorten(name)}" is not a whole GPU of this host, '
                f"which has {summarise(known, 16) or 'none'}",
            )
            return None
        selected.update((gpu.index, gpu) for gpu in found)
    return list(selected.values())


def _add_nodes(
    spec: Json, gpus: list[Gpu], driver: Driver, request: Request, decision: Decision
) -> None:
    from ociwrap.steps.granting import grant_node

    def grant(name: str) -> bool:
        node = driver.node(name)
        return bool(node and grant_node(spec, decision, node[0], f"/dev/{name}", node[1]))

    for gpu in gpus:
        if grant(f"nvidia{gpu.minor}"):
            message = f"added GPU {gpu.index} ({gpu.uuid or gpu.address}) as /dev/nvidia{gpu.minor}"
            decision.edit("nvidia.gpu", request.path, message)
    if added := [f"/dev/{name}" for name in driver.CONTROL_NODES if grant(name)]:
        decision.edit("nvidia.control", "linux.devices", f"added {', '.join(added)}")
    if not driver.node("nvidia-uvm"):
        message = "CUDA will fail: nvidia-uvm is not loaded; run 'modprobe nvidia-uvm' on the host"
        decision.warn("nvidia.no-uvm", "linux.devices", message)


def _mount_driver(spec: Json, driver: Driver, host: Host, decision: Decision) -> None:
    directory = _library_directory(spec, host, decision)
    taken = {destination(mount) for mount in items(spec, "mounts")}
    for kind, place, sources in (
        ("libraries", directory, driver.libraries()),
        ("programs", "/usr/bin", driver.programs()),
    ):
        added = [name for name in sources if f"{place}/{name}" not in taken]
        for name in added:
            mount = {"destination": f"{place}/{name}", "type": "bind", "source": sources[name]}
            insert_mount(spec, {**mount, "options": list(_MOUNT_OPTIONS)})
        if added:
            message = f"mounted driver {driver.version} in {place}: {summarise(added, 3)}"
            decision.edit(f"nvidia.{kind}", "mounts", message)


def _library_directory(spec: Json, host: Host, decision: Decision) -> str:
    """The directory of the image's glibc, which its loader searches without any cache or hook."""
    triplet = f"{posix.uname().machine}-linux-gnu"
    root = lookup(spec, "root.path") or "rootfs"
    try:
        for directory in (f"/usr/lib/{triplet}", f"/lib/{triplet}", "/usr/lib64", "/lib64"):
            if host.image_has(root, f"{directory}/libc.so.6"):
                return directory
    except Unreadable as error:
        decision.cannot_judge("root.path", error)
    return "/usr/lib"  # searched by musl, and by the glibc of Arch and Debian
