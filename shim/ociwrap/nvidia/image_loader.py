"""Settles what the image needs for mounted libraries to load, and records it as one effect."""

from __future__ import annotations

from ociwrap.base.errors import count, summarise
from ociwrap.base.lean import clean_path, is_within, join_path
from ociwrap.host.host import Unreadable, unless_absent
from ociwrap.host.loader import LoaderPlan, carry_out, system_directory
from ociwrap.nvidia.container_files import ContainerFiles
from ociwrap.nvidia.finishing import plan_finishing
from ociwrap.nvidia.library_search import LibrarySearch
from ociwrap.oci.access import (
    destination,
    insert_mount,
    is_read_only,
    items,
    mounts_at,
    new_mount,
    root_path,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.host.image import ImageRoot
    from ociwrap.host.loader import Compat

_LINK_OPTIONS = ("ro", "nosuid", "nodev", "bind", "rprivate")


def loader_plan(case: Case) -> LoaderPlan:
    case.plan.loader = case.plan.loader or LoaderPlan()
    return case.plan.loader


def prepare_loader(case: Case) -> None:
    """Plan the links and the loader's cache that the image needs for the mounted libraries."""
    plan = loader_plan(case)
    try:
        _replace_links_in_dev(case, plan)
        root = root_path(case.spec, case.host.bundle)
        image = unless_absent(case.host.open_tree, root)
        if not image:  # the runtime will say so
            if case.asked.is_advisory:
                case.warn("host.unreadable", "root.path", "not judged: the image is missing")
            return
        if any(map(image.is_read_only, ("/etc", "/usr"))):
            message = (
                f"the image at {root} is read-only on the host, so it cannot get the driver's "
                "links; mount it writable, and set root.readonly"
            )
            case.refuse("nvidia.loader", "root.path", message)
            return
        _settle(case, plan, image)
        plan_finishing(case, plan)
    except Unreadable as error:
        case.cannot_judge("root.path", error)
        return
    except OSError as error:
        case.cannot_judge("root.path", Unreadable(f"the image's {error.filename}", error))
        return
    links, libraries = plan.links | plan.own_links, plan.libraries | plan.own_libraries
    if links or libraries or plan.files or plan.vanished:
        message = (
            f"gave the image {count(len(links), 'link')}, "
            f"and its loader {count(len(libraries), 'library', 'libraries')}"
        )
        work = (
            f"set up the driver's libraries in the image at {root}",
            lambda: carry_out(plan, image),
        )
        case.effect("nvidia.loader", "root.path", message, work)


def _replace_links_in_dev(case: Case, plan: LoaderPlan) -> None:
    """Turn each link in /dev into a second device node, since the runtime covers the image's."""
    nodes = {clean_path(node["path"]): node for node in items(case.spec, "linux.devices")}
    for path in [path for path in plan.links if is_within(path, "/dev")]:
        written = plan.links.pop(path)
        target = clean_path(join_path(path.rpartition("/")[0], written))
        if target in nodes and target != path:
            plan.device_links[path] = written
        if target in nodes and path not in nodes and not mounts_at(case.spec, path):
            if case.binds_device_nodes:
                insert_mount(case.spec, new_mount(path, "bind", target, ("bind", "nosuid")))
            else:
                case.spec["linux"]["devices"].append(nodes[target] | {"path": path})
            case.edit("nvidia.hook", "linux.devices", f"added {path} for {target}")


def _settle(case: Case, plan: LoaderPlan, image: ImageRoot) -> None:
    machine = case.host.uname().machine
    directory = plan.libc_directory = system_directory(image, machine)
    files = ContainerFiles(
        case, image, {p: plan.links[p] for p in plan.promised if p in plan.links}
    )
    search = LibrarySearch(plan, files, machine)
    search.add_driver_folders()
    _bind_hidden_links(case, plan, files)
    mounted = {destination(mount) for mount in items(case.spec, "mounts")}
    links = {join_path(directory, path): target for path, target in plan.links.items()}
    links |= {path: to for path, to in plan.links_if_absent.items() if not image.has(path)}
    plan.links = {path: target for path, target in links.items() if path not in mounted}
    plan.libraries = {name: join_path(directory, path) for name, path in plan.libraries.items()}
    paths = (clean_path(node["path"]) for node in items(case.spec, "linux.devices"))
    names = {path.removeprefix("/dev/nvidia") for path in (*paths, *mounted)}
    minors = {int(name) for name in names if name.isdecimal() and len(name) <= 2}
    if plan.updates_cache:
        if plan.compat and case.settings["nvidia.cuda-compat"]:
            _prefer_compat(case, plan, plan.compat, image, mounted, minors)
        search.add_own_libraries(image)
    if plan.hides_other_gpus:
        from ociwrap.nvidia.egl_profile import hide_other_gpus

        hide_other_gpus(case, plan, image, minors)


def _bind_hidden_links(case: Case, plan: LoaderPlan, files: ContainerFiles) -> None:
    """Where a volume would hide a link of NVIDIA's hook, bind the file that it leads to."""
    hidden = []
    for path in dict.fromkeys(plan.promised):
        if path in plan.links and files.mount_over(path) and not mounts_at(case.spec, path):
            source = files.bound_file(path)
            covers = [m for m in items(case.spec, "mounts") if is_within(path, destination(m))]
            if source and covers and not is_read_only(covers[-1]):
                insert_mount(case.spec, new_mount(path, "bind", source, _LINK_OPTIONS))
                case.edit("nvidia.hook", "mounts", f"mounted {path}, since a volume hides the link")
            else:
                hidden.append(path)
    if hidden:
        message = f"a mount hides the link {summarise(hidden, 3)}, which NVIDIA's hook would make"
        case.warn("nvidia.incomplete", "mounts", message)


def _prefer_compat(
    case: Case, plan: LoaderPlan, compat: Compat, image: ImageRoot, tops: set[str], minors: set[int]
) -> None:
    # It may be on a volume, or be reached by a link from the directory above.
    parent, _, name = compat[0].rpartition("/")[0].rpartition("/")
    if not name or name in image.names(parent or "/") or any(is_within(compat[0], t) for t in tops):
        from ociwrap.nvidia.cuda_compat import compat_libraries

        if newer := compat_libraries(case, plan, compat, minors):
            plan.libraries = newer | plan.libraries | newer
            message = f"ranked the image's {compat[0]} above the host's driver"
            case.effect("nvidia.cuda-compat", "root.path", message, None)
