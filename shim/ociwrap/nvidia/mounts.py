"""Mounts the driver's files. Each library is bound once; its other names are links."""

from __future__ import annotations

from ociwrap.base.errors import summarise
from ociwrap.base.lean import is_within, through_var_run
from ociwrap.nvidia import contents
from ociwrap.nvidia.image_loader import loader_plan
from ociwrap.oci.access import destination, insert_mount, is_bind, is_read_only, items, new_mount

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.decision.types import RuleId
    from ociwrap.nvidia.driver import Driver
    from ociwrap.nvidia.installation import Files
    from ociwrap.oci.types import Mount

# A tmpfs, so that the mount points are not left behind in the image as empty libraries.
LIBRARY_DIRECTORY = "/usr/lib/host-nvidia"
_TMPFS_OPTIONS = ("nosuid", "nodev", "noexec", "mode=755", "size=4k")
READ_ONLY = ("ro", "nosuid", "nodev", "bind", "rprivate")
_SOCKET_OPTIONS = ("nosuid", "nodev", "noexec", "bind", "rprivate")


def mount_driver(case: Case, driver: Driver, wanted: set[str]) -> None:
    version, installation = driver.kernel.version, driver.installation
    theirs = (f"/libcuda.so.{version}", f"/libnvidia-ml.so.{version}")
    if any(destination(mount).endswith(theirs) for mount in items(case.spec, "mounts")):
        return  # the engine or a CDI file has mounted the driver
    _mount_libraries(case, driver, wanted)
    parts: dict[RuleId, tuple[Files, tuple[str, ...]]] = {
        "nvidia.programs": (installation.programs(), READ_ONLY),
        "nvidia.files": (installation.data_files(), READ_ONLY),
        "nvidia.sockets": (installation.sockets(driver.dev_root), _SOCKET_OPTIONS),
    }
    for rule_id, (found, options) in parts.items():
        sources = {at: file for at, (file, needs) in found.items() if wanted & set(needs or wanted)}
        if added := bind_files(case, sources, options):
            case.edit(rule_id, "mounts", f"mounted {summarise(added, 3)}")


def _mount_libraries(case: Case, driver: Driver, wanted: set[str]) -> None:
    spec, plan = case.spec, loader_plan(case)
    mounts = []
    for soname, source in driver.installation.libraries().items():
        file_name = source.rpartition("/")[2]
        if not wanted.intersection(contents.needs_of_library(file_name)):
            continue
        path = plan.libraries[soname] = f"{LIBRARY_DIRECTORY}/{soname}"
        mounts.append(new_mount(path, "bind", source, READ_ONLY))
        # For programs that look in the usual directory themselves.
        stem = file_name.partition(".so")[0]
        plan.links |= dict.fromkeys((soname, file_name, f"{stem}.so"), path)
        if alias := contents.ALIASES.get(stem):
            plan.links[alias] = path
        if stem in contents.NAMED_BY_PATH:
            plan.links[f"{driver.installation.inside(source).rpartition('/')[0]}/{soname}"] = path
    if wanted.intersection(contents.COMPUTE):
        plan.compat = contents.COMPAT_DIRECTORY, driver.kernel.version
    plan.hides_other_gpus |= bool(wanted.intersection(contents.GRAPHICS)) and any(
        name.startswith("libEGL_nvidia") for name in plan.libraries
    )

    tmpfs_mount = new_mount(LIBRARY_DIRECTORY, "tmpfs", "tmpfs", _TMPFS_OPTIONS)
    if tmpfs_mount in items(spec, "mounts"):
        return
    insert_mount(spec, tmpfs_mount)
    after = spec["mounts"].index(tmpfs_mount) + 1
    spec["mounts"][after:after] = mounts
    names = summarise(list(plan.libraries), 3)
    message = f"mounted driver {driver.kernel.version} in {LIBRARY_DIRECTORY}: {names}"
    case.edit("nvidia.libraries", "mounts", message)


def bind_files(case: Case, sources: dict[str, str], options: tuple[str, ...]) -> list[str]:
    """Bind each source at its path unless the bundle has it already, and list those bound."""
    spec = case.spec
    taken = {through_var_run(destination(mount)): mount for mount in items(spec, "mounts")}
    volumes = {path: m for path, m in taken.items() if is_bind(m) and case.is_from_input(m)}
    added = []
    for path, source in sources.items():
        cover = max((top for top in volumes if is_within(path, top)), key=len, default=None)
        if path in taken or (cover and _needs_no_mount(case, path, source, cover, volumes[cover])):
            continue
        insert_mount(spec, new_mount(path, "bind", source, options))
        added.append(path)
    return added


def _needs_no_mount(case: Case, path: str, source: str, cover: str, volume: Mount) -> bool:
    """Whether the volume shows the file already, or could not take a mount point."""
    shown = f"{volume.get('source')}/{path.removeprefix(cover)}"
    return is_read_only(volume) or case.host.is_same_file(shown, source)
