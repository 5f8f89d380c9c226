"""Mounts the driver's files. A library is bound under its real name, and its others are links."""

from __future__ import annotations

from ociwrap.base.errors import summarise
from ociwrap.host.loader import LIBRARY_DIRECTORY, STAGES
from ociwrap.nvidia import contents
from ociwrap.nvidia.image_loader import loader_plan
from ociwrap.nvidia.placement import READ_ONLY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.decision.types import RuleId
    from ociwrap.nvidia.driver import Driver
    from ociwrap.nvidia.installation import Files
    from ociwrap.nvidia.placement import Placement

_SOCKET_OPTIONS = ("nosuid", "nodev", "noexec", "bind", "rprivate")


def mount_driver(case: Case, driver: Driver, wanted: set[str], placement: Placement) -> None:
    installation = driver.installation
    programs = installation.programs()
    _mount_libraries(case, driver, wanted, placement)

    def show_socket(path: str, source: str) -> bool:
        return placement.bind(path, source, _SOCKET_OPTIONS)

    parts: dict[RuleId, Files] = {
        "nvidia.programs": programs,
        "nvidia.files": installation.data_files(),
        "nvidia.sockets": installation.sockets(driver.dev_root),
    }
    for rule_id, found in parts.items():
        show = show_socket if rule_id == "nvidia.sockets" else placement.show
        sources = {at: file for at, (file, needs) in found.items() if wanted & set(needs or wanted)}
        if added := [path for path, source in sources.items() if show(path, source)]:
            case.edit(rule_id, "mounts", f"mounted {summarise(added, 3)}")
    smi = programs.get("/usr/bin/nvidia-smi")
    if smi and not smi[0].endswith("/usr/bin/nvidia-smi"):  # a distribution's own is as built
        _lend_interpreter(case, installation.interpreter_of(smi[0]))
    present = {*installation.libraries(), *programs}
    usual = (name for name, needs in contents.USUAL.items() if wanted.intersection(needs))
    if lacking := [name.rpartition("/")[2] for name in usual if name not in present]:
        message = (
            f"driver {driver.kernel.version} under {installation.root} has no "
            f"{' and no '.join(lacking)}; install the rest of it on the host"
        )
        case.warn("nvidia.incomplete", "mounts", message)


def _mount_libraries(case: Case, driver: Driver, wanted: set[str], placement: Placement) -> None:
    plan, added = loader_plan(case), []
    plan.updates_cache = plan.forbids_making_nodes = True
    is_covered = placement.is_covered(LIBRARY_DIRECTORY)
    for soname, source in driver.installation.libraries().items():
        directory, _, file_name = source.rpartition("/")
        if not wanted.intersection(contents.needs_of_library(file_name)):
            continue
        stem, by_soname = file_name.partition(".so")[0], f"{LIBRARY_DIRECTORY}/{soname}"
        # The names for programs that look in the usual directory themselves. Of an image's own
        # library, each is a link to the next.
        plain = [f"{stem}.so"] if stem in contents.LINKED else []
        names = [*contents.ALIASES.get(stem, ()), *plain, soname, file_name]
        if is_covered:
            path, is_added = by_soname, placement.bind(by_soname, source, READ_ONLY)
        else:
            theirs = placement.already_bound(source, file_name)
            path = plan.links[by_soname] = theirs or f"{placement.stage_path}/{file_name}"
            is_added = not theirs and placement.stage(file_name, source)
        if file_name.startswith(contents.NAMED_BY_PATH):
            names.insert(0, f"{driver.installation.inside(directory)}/{soname}")
        if not path.startswith((*STAGES, LIBRARY_DIRECTORY)):
            # The bundle binds it, so a link of its name might lead to itself.
            names = [name for name in names if name.rpartition("/")[2] != file_name]
        plan.links |= dict.fromkeys(names, path)
        plan.libraries[f"{stem}.so"] = by_soname
        plan.libraries |= {name: name for name in names if "/" not in name and name != file_name}
        plan.libraries[soname] = by_soname
        if is_added:
            added.append(soname)
    if wanted.intersection(contents.COMPUTE):
        plan.compat = contents.COMPAT_DIRECTORY, driver.kernel.version, ""
    has_egl = any(name.startswith("libEGL_nvidia") for name in plan.libraries)
    if has_egl and wanted.intersection(contents.GRAPHICS):
        plan.hides_other_gpus = True
    if added:
        names_added = summarise(added, 3)
        message = f"mounted driver {driver.kernel.version} in {LIBRARY_DIRECTORY}: {names_added}"
        case.edit("nvidia.libraries", "mounts", message)


def _lend_interpreter(case: Case, interpreter: str | None) -> None:
    """NixOS patches the driver's programs to name a loader that only the host has."""
    if interpreter and not interpreter.startswith(("/lib/", "/lib64/")):
        name = interpreter.rpartition("/")[2]
        usual = f"/lib64/{name}" if "x86-64" in name else f"/lib/{name}"
        loader_plan(case).links_if_absent[interpreter] = usual
