"""Gives a container NVIDIA GPUs and MIG devices, with nothing of NVIDIA's toolkit."""

from ociwrap.base.errors import shorten, summarise
from ociwrap.decision.case import Case
from ociwrap.decision.findings import Remedy
from ociwrap.nvidia import contents
from ociwrap.nvidia.device_nodes import DriverNodes
from ociwrap.nvidia.driver import Driver, find_driver
from ociwrap.nvidia.extras import add_extras
from ociwrap.nvidia.kernel import Gpu, Mig, NoDriver
from ociwrap.nvidia.mounts import mount_driver
from ociwrap.nvidia.placement import Placement
from ociwrap.nvidia.request import is_legacy_image
from ociwrap.oci.access import environment
from ociwrap.steps.devices.requests import ignore_request


def inject_gpus(case: Case, ids: list[str], path: str) -> None:
    """Give the GPUs of these ids, with the driver's files. `path` is where the spec asks."""
    variables = environment(case.spec)
    try:
        driver = find_driver(case.host, case.settings)
        driver.installation  # noqa: B018  (its absence is reported before an unknown id)
        units = _select(case, ids, path, driver)
        wanted = _capabilities(case, variables)
        if units is None or wanted is None:
            return
        if case.settings["nvidia.enforce-requirements"]:
            _check_requirements(case, variables, units, driver)
        nodes, placement = DriverNodes(case, driver), Placement(case)
        _add_nodes(case, units, path, wanted, nodes)
        mount_driver(case, driver, wanted, placement)
        add_extras(case, variables, nodes, placement)
        placement.report_hidden()
    except NoDriver as error:
        case.refuse("nvidia.no-driver", path, f"a GPU is requested, but {error}")


def _select(case: Case, ids: list[str], path: str, driver: Driver) -> list[Gpu | Mig] | None:
    """Find each id. If one is unknown return None, and never fall back to more or other GPUs."""
    selected: list[Gpu | Mig] = []
    for name in ids:
        if name.lower() == "all":
            from ociwrap.nvidia.limits import allowed_of

            units = driver.units()
            selected += allowed_of(case, units, driver) if case.is_enforcing else units
            if units and not selected:
                message = "asks for all GPUs, and the policy allows none of this host's"
                ignore_request(case, path, message, Remedy("nvidia.allow-gpus", ["all"]))
        elif name.lower() != "none":
            found = driver.find(name)
            if not found and driver.kernel.faults:
                raise NoDriver(driver.kernel.faults[0])
            if not found:
                _try_for_indexes(driver)
                known = summarise([str(u) for gpu in driver.gpus for u in (gpu, *gpu.migs)], 16)
                cause = "starts several UUIDs" if driver.starting_with(name) else "is no GPU"
                message = f'"{shorten(name)}" {cause} of this host, which has {known or "none"}'
                case.refuse("nvidia.unknown-device", path, message)
                return None
            selected.append(found)
    if case.asked.is_advisory:
        _try_for_indexes(driver)
    return list(dict.fromkeys(selected))


def _try_for_indexes(driver: Driver) -> None:
    """Ask NVML for the GPUs' indexes, which only make a message easier to read."""
    try:
        driver.ask_nvml()
    except NoDriver:
        pass


def _capabilities(case: Case, variables: dict[str, str]) -> set[str] | None:
    settings = case.settings
    supported: set[str] = set(settings["nvidia.supported-driver-capabilities"])
    listed = variables.get("NVIDIA_DRIVER_CAPABILITIES")
    asked = {name.strip() for name in (listed or "").split(",")} - {""}
    if not settings["nvidia.honour-driver-capabilities"] or "all" in asked:
        return supported
    if not asked:
        gets_all = is_legacy_image(variables) and listed is None
        return supported if gets_all else supported & {"utility", "compute"}
    if asked - supported:
        message = (
            f"NVIDIA_DRIVER_CAPABILITIES asks for {shorten(', '.join(sorted(asked - supported)))}; "
            f"this host gives {', '.join(sorted(supported))}"
        )
        case.refuse("nvidia.capability", "process.env", message)
        return None
    return asked


def _check_requirements(
    case: Case, variables: dict[str, str], units: list[Gpu | Mig], driver: Driver
) -> None:
    from ociwrap.nvidia.requirements import holds, requirements

    stated = requirements(variables)
    if not stated or not case.is_enforcing:
        return
    driver.ask_nvml()
    common = {"cuda": driver.cuda_version, "driver": driver.kernel.version}
    gpus = [unit.gpu if isinstance(unit, Mig) else unit for unit in units]
    hosts = [common | {"arch": gpu.architecture, "brand": gpu.brand} for gpu in gpus] or [common]
    for name, expression in stated.items():
        try:
            failed = next((facts for facts in hosts if not holds(expression, facts)), None)
            have = ", ".join(f"{key} {fact or 'unknown'}" for key, fact in (failed or {}).items())
            message = f"{name} needs {shorten(expression)}; this host has {have}" if failed else ""
        except ValueError as error:
            message = f"{name}: {error}"
        if message:
            remedy = Remedy("nvidia.enforce-requirements", False)
            case.refuse("nvidia.requirement", "process.env", message, remedy)


def _add_nodes(
    case: Case, units: list[Gpu | Mig], path: str, wanted: set[str], nodes: DriverNodes
) -> None:
    driver = nodes.driver
    for unit in units:
        if isinstance(unit, Mig):
            capabilities = map(driver.capability_node, unit.capabilities)
            added = nodes.grant([f"nvidia{unit.gpu.minor}", *capabilities])
        else:
            drm = driver.kernel.drm_nodes(unit) if wanted.intersection(contents.GRAPHICS) else []
            added = nodes.grant([f"nvidia{unit.minor}", *drm])
            if nodes.name_by_path(unit, drm):
                added = added or "/dev/dri/by-path"
        if added:
            case.edit("nvidia.gpu", path, f"added {unit} as {added}")
    control = ["nvidiactl"]
    if wanted.intersection(contents.COMPUTE):
        control += ["nvidia-uvm", "nvidia-uvm-tools"]
        if not driver.device("nvidia-uvm"):
            remedy = "run 'modprobe nvidia-uvm' on the host"
            message = f"CUDA will fail: nvidia-uvm is not loaded; {remedy}"
            case.warn("nvidia.no-uvm", "linux.devices", message)
    if "display" in wanted and nodes.can_give("nvidia-modeset"):
        control.append("nvidia-modeset")
    if added := nodes.grant(control):
        case.edit("nvidia.control", "linux.devices", f"added {added}")
