"""Gives a container NVIDIA GPUs and MIG devices, with no toolkit and no hook."""

from __future__ import annotations

from ociwrap.errors import shorten, summarise
from ociwrap.nvidia import contents
from ociwrap.nvidia.kernel import Gpu, Mig, NoDriver
from ociwrap.nvidia.request import ignore_request
from ociwrap.spec.access import environment
from ociwrap.steps.driver_files import mount_driver
from ociwrap.steps.driver_nodes import DriverNodes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.nvidia.driver import Driver

_EXTRAS = (
    "NVIDIA_GDS",
    "NVIDIA_MOFED",
    "NVIDIA_NVSWITCH",
    "NVIDIA_GDRCOPY",
    "NVIDIA_MIG_",
    "NVIDIA_IMEX_",
)


def inject_gpus(ids: list[str], path: str, host: Host, decision: Decision) -> None:
    spec, variables = decision.spec, environment(decision.spec)
    try:
        driver = host.nvidia_driver(decision.settings)
        driver.installation  # noqa: B018  (its absence is reported before an unknown id)
        units = _select(ids, path, driver, decision)
        wanted = _capabilities(variables, decision)
        if units is None or wanted is None:
            return
        if decision.settings["nvidia.enforce-requirements"]:
            _check_requirements(variables, units, driver, decision)
        nodes = DriverNodes(driver, host, decision)
        _add_nodes(units, path, wanted, nodes, decision)
        mount_driver(driver, wanted, host, decision)
        has_imex_mount = any("/imex/" in mount["destination"] for mount in spec.get("mounts") or ())
        if has_imex_mount or any(name.startswith(_EXTRAS) for name in variables):
            from ociwrap.steps.gpu_extras import add_extras

            add_extras(variables, nodes, host, decision)
    except NoDriver as error:
        decision.refuse("nvidia.no-driver", path, f"a GPU is requested, but {error}")


def _select(
    ids: list[str], path: str, driver: Driver, decision: Decision
) -> list[Gpu | Mig] | None:
    """None when any id is unknown: a selection never falls back to more or to other GPUs."""
    selected: list[Gpu | Mig] = []
    for name in ids:
        if name.lower() == "all":
            from ociwrap.steps.gpu_limits import allowed_of

            units = driver.units()
            selected += allowed_of(units, driver, decision) if decision.is_enforcing else units
            if units and not selected:
                message = "asks for all GPUs, and the policy allows none of this host's"
                ignore_request(decision, path, message, 'nvidia.allow-gpus = ["all"]')
        elif name.lower() != "none":
            found = driver.find(name)
            if not found and driver.kernel.faults:
                raise NoDriver(driver.kernel.faults[0])
            if not found:
                _try_for_indexes(driver)
                known = summarise([str(u) for gpu in driver.gpus for u in (gpu, *gpu.migs)], 16)
                message = f'"{shorten(name)}" is no GPU of this host, which has {known or "none"}'
                decision.refuse("nvidia.unknown-device", path, message)
                return None
            selected.append(found)
    if decision.advisory:
        _try_for_indexes(driver)
    return list(dict.fromkeys(selected))


def _try_for_indexes(driver: Driver) -> None:
    """For a message that a person will read."""
    try:
        driver.ask_nvml()
    except NoDriver:
        pass


def _capabilities(variables: dict[str, str], decision: Decision) -> set[str] | None:
    settings = decision.settings
    supported = set(settings["nvidia.supported-driver-capabilities"])
    listed = variables.get("NVIDIA_DRIVER_CAPABILITIES")
    is_legacy_image = variables.get("CUDA_VERSION") and not variables.get("NVIDIA_REQUIRE_CUDA")
    asked = {name.strip() for name in (listed or "").split(",")} - {""}
    if not settings["nvidia.honour-driver-capabilities"] or "all" in asked:
        return supported
    if not asked:
        return (
            supported if is_legacy_image and listed is None else supported & {"utility", "compute"}
        )
    if asked - supported:
        message = (
            f"NVIDIA_DRIVER_CAPABILITIES asks for {shorten(', '.join(sorted(asked - supported)))}; "
            f"this host gives {', '.join(sorted(supported))}"
        )
        decision.refuse("nvidia.capability", "process.env", message)
        return None
    return asked


def _check_requirements(
    variables: dict[str, str], units: list[Gpu | Mig], driver: Driver, decision: Decision
) -> None:
    from ociwrap.nvidia.requirements import holds, requirements

    stated = requirements(variables)
    if not stated or not decision.is_enforcing:
        return
    driver.ask_nvml()
    common = {"cuda": driver.cuda_version, "driver": driver.kernel.version}
    gpus = [unit.gpu if isinstance(unit, Mig) else unit for unit in units]
    cases = [common | {"arch": gpu.architecture, "brand": gpu.brand} for gpu in gpus] or [common]
    for name, expression in stated.items():
        try:
            failed = next((facts for facts in cases if not holds(expression, facts)), None)
            have = ", ".join(f"{key} {fact or 'unknown'}" for key, fact in (failed or {}).items())
            message = f"{name} needs {shorten(expression)}; this host has {have}" if failed else ""
        except ValueError as error:
            message = f"{name}: {error}"
        if message:
            remedy = "nvidia.enforce-requirements = false"
            decision.refuse("nvidia.requirement", "process.env", message, remedy)


def _add_nodes(
    units: list[Gpu | Mig], path: str, wanted: set[str], nodes: DriverNodes, decision: Decision
) -> None:
    driver = nodes.driver
    for unit in units:
        if isinstance(unit, Mig):
            names = [f"nvidia{unit.gpu.minor}", *map(driver.capability_node, unit.capabilities)]
        else:
            names = [f"nvidia{unit.minor}"]
            names += driver.kernel.drm_nodes(unit) if wanted.intersection(contents.GRAPHICS) else []
        if added := nodes.grant(names):
            decision.edit("nvidia.gpu", path, f"added {unit} as {added}")
    control = ["nvidiactl"]
    if wanted.intersection(contents.COMPUTE):
        control += ["nvidia-uvm", "nvidia-uvm-tools"]
        if not driver.device("nvidia-uvm"):
            message = (
                "CUDA will fail: nvidia-uvm is not loaded; run 'modprobe nvidia-uvm' on the host"
            )
            decision.warn("nvidia.no-uvm", "linux.devices", message)
    if added := nodes.grant(control + ["nvidia-modeset"] * ("display" in wanted)):
        decision.edit("nvidia.control", "linux.devices", f"added {added}")
