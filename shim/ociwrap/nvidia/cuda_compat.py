"""CUDA forward compatibility: an image's own, newer driver libraries, where the host allows them.

They are only ranked first in the image's loader cache. Nothing is mounted from the image.
"""

from __future__ import annotations

from ociwrap.base.lean import load_json
from ociwrap.base.units import version_numbers
from ociwrap.decision.container_tree import ContainerTree
from ociwrap.host.host import unless_absent
from ociwrap.linux import elf
from ociwrap.nvidia.driver import find_driver
from ociwrap.nvidia.kernel import NoDriver
from ociwrap.oci.access import destination, is_bind, items, root_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.host.loader import Compat, LoaderPlan

_NOTE, _OWNER = b".note.cuda.fwd_compatibility", b"NVIDIA Corporation"
_MOST_FILES = 256
# On these CUDA fails with error 804 under a libcuda that is newer than the kernel's module.
_CONSUMER_MODELS = ("geforce", "titan")


def compat_libraries(
    case: Case, plan: LoaderPlan, compat: Compat, minors: set[int]
) -> dict[str, str]:
    """Map each name to the container's own library, or return nothing if none is to be used."""
    directory = compat[0]
    top, below = _locate(case, directory)
    tree = unless_absent(case.host.open_tree, top) if top else None
    if not tree:
        return {}
    names = [name for name in tree.names(below) if name.startswith("lib") and ".so" in name]
    found: dict[str, str] = {}
    verdicts: list[bool] = []

    def examine(fd: int) -> None:
        if soname := elf.soname(fd, name):
            found[soname] = f"{directory}/{soname if soname in names else name}"
        if name.startswith("libcuda.so.") and name.count(".") >= 3:
            version = name.removeprefix("libcuda.so.")
            verdicts.append(bool(soname) and _suits(fd, version, compat))

    for name in names[:_MOST_FILES]:
        tree.with_file(f"{below}/{name}", examine, follows=False)
    if verdicts != [True] or _has_consumer_card(case, minors):
        return {}
    if top == root_path(case.spec, case.host.bundle):  # a volume gets no links
        for soname in found.keys() - names:
            plan.own_links[f"{directory}/{soname}"] = found[soname].rpartition("/")[2]
    # Or a process that loads both names would have two drivers.
    for soname, path in list(found.items()):
        plain = soname.partition(".so")[0] + ".so"
        found[plain] = f"{directory}/{plain}" if plain in names else path
    return found


def _locate(case: Case, directory: str) -> tuple[str | None, str]:
    """Find the directory in the image, or on the volume that the container has there."""
    tree = ContainerTree(case)
    for mount in items(case.spec, "mounts"):
        is_volume = is_bind(mount) and case.host.is_directory(mount.get("source") or "")
        if is_volume or mount.get("type") == "tmpfs":
            tree.mount(tree.resolve(destination(mount)), mount)
    return tree.origin(tree.resolve(directory))


def _suits(fd: int, version: str, compat: Compat) -> bool:
    """Decide as NVIDIA's hook does: by the driver's version, or else by CUDA's."""
    own, (host, host_cuda) = version_numbers(version), map(version_numbers, compat[1:])
    owner, text = elf.note(fd, _NOTE) or (b"", b"")
    try:
        if owner == _OWNER:
            note = load_json(text.decode().lower())
            if own and host:
                return host[0] in note["driver"] and own > host
            own_cuda = version_numbers(note["cuda version"])
            return bool(own_cuda and host_cuda and own_cuda > host_cuda)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass  # judged as if it had no note
    return bool(own and host and not host_cuda and own[0] > host[0])


def _has_consumer_card(case: Case, minors: set[int]) -> bool:
    try:
        gpus = find_driver(case.host, case.settings).gpus
    except NoDriver:  # as on a Jetson
        return False
    models = [gpu.model.lower() for gpu in gpus if gpu.minor in minors]
    return any(word in model for model in models for word in _CONSUMER_MODELS)
