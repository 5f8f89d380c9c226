"""Which GPUs a container may have, and how many. Judged by its device rules, whoever wrote them."""

from __future__ import annotations

from ociwrap.base.errors import count
from ociwrap.base.lean import join_path
from ociwrap.decision.findings import Remedy
from ociwrap.host.host import Unreadable
from ociwrap.nvidia.driver import find_driver, has_module
from ociwrap.nvidia.kernel import Gpu, Mig, NoDriver
from ociwrap.nvidia.platforms import GATEWAYS
from ociwrap.oci.access import items
from ociwrap.oci.device_rules import granted_by
from ociwrap.steps.devices.filter import ensure_reset

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

    from ociwrap.decision.case import Case
    from ociwrap.linux.devices import Devices, DeviceSet
    from ociwrap.nvidia.driver import Driver

_MOST_GPUS = 254  # the last two minors are the control nodes
_RULES: Final = "linux.resources.devices"


def limit_gpus(case: Case) -> None:
    """Refuse a container that can open a GPU that is not allowed, or too many."""
    if items(case.spec, _RULES) == [{"allow": False, "access": "rwm"}]:
        return  # it can open none, whatever this host has
    try:
        is_loaded = has_module(case.host, case.settings)
        _require_countable(case)
        if is_loaded:
            ensure_reset(case)
            driver = find_driver(case.host, case.settings)
            nodes, granted = _GpuNodes(driver), granted_by(items(case.spec, _RULES))
            if any(map(granted.opens, nodes.of_faulty)):
                raise NoDriver(driver.kernel.faults[0])
            if units := nodes.reachable(granted):
                _judge(case, units, driver, nodes)
    except NoDriver as error:
        case.refuse("nvidia.no-driver", _RULES, f"the policy limits GPUs, but {error}")
    except Unreadable as error:
        case.cannot_judge(_RULES, error)


def _require_countable(case: Case) -> None:
    for platform, name in GATEWAYS.items():
        device = case.host.device(join_path(case.settings["nvidia.dev-root"] or "/", name))
        if device and granted_by(items(case.spec, _RULES)).opens(device):
            raise NoDriver(
                f"on {platform} /{name} opens them all, so none can be counted or kept back; "
                "remove the limits"
            )


def _judge(case: Case, units: list[Gpu | Mig], driver: Driver, nodes: _GpuNodes) -> None:
    settings, namespace = case.settings, case.subject.namespace
    allowed = allowed_of(case, units, driver)
    for unit in units:
        if unit not in allowed:
            name = unit.long_name if isinstance(unit, Mig) else unit.uuid or unit.address
            remedy = Remedy("nvidia.allow-gpus", [name])
            case.refuse("nvidia.not-allowed", _RULES, f"{unit} is not allowed", remedy)
    most = settings["nvidia.max-gpus"]
    if most is not None and len(units) > most:
        message = f"has {count(len(units), 'GPU')}, and may have {most}"
        case.refuse("nvidia.too-many", _RULES, message, Remedy("nvidia.max-gpus", len(units)))
    quota = settings["nvidia.max-gpus-per-namespace"]
    if quota is None or not namespace:
        return

    def judge_total() -> None:
        others = map(granted_by, case.host.device_rules_in(namespace))
        total = len({*units, *(unit for granted in others for unit in nodes.reachable(granted))})
        if total > quota:
            message = f"would give {namespace} {total} of this node's GPUs, and it may have {quota}"
            remedy = Remedy("nvidia.max-gpus-per-namespace", total)
            case.refuse("nvidia.too-many", _RULES, message, remedy)

    judge_total()
    case.plan.recount = judge_total


def allowed_of(case: Case, units: list[Gpu | Mig], driver: Driver) -> list[Gpu | Mig]:
    """Keep the units that the policy allows. An entry for a GPU covers its MIG devices."""
    names = case.settings["nvidia.allow-gpus"]
    if names is None or "all" in names:
        return units
    allowed = [driver.find(name) for name in names]
    return [u for u in units if u in allowed or (isinstance(u, Mig) and u.gpu in allowed)]


class _GpuNodes:
    """The devices that open each GPU. Found once, so that counting asks the host nothing."""

    def __init__(self, driver: Driver) -> None:
        def devices(*names: str) -> list[Devices]:
            return list(filter(None, map(driver.device, names)))

        kernel, known = driver.kernel, {gpu.minor for gpu in driver.gpus}
        self._of_gpu = {g: devices(f"nvidia{g.minor}", *kernel.drm_nodes(g)) for g in driver.gpus}
        migs = (mig for gpu in driver.gpus for mig in gpu.migs)
        self._of_mig: dict[Mig, list[Devices]] = {}
        for mig in migs:
            try:
                self._of_mig[mig] = devices(driver.capability_node(mig.capabilities[-1]))
            except NoDriver:  # without its device node, its GPU counts as a whole
                self._of_mig[mig] = []
        unknown = (
            f"nvidia{n}" for n in range(_MOST_GPUS if kernel.faults else 0) if n not in known
        )
        self.of_faulty = devices(*unknown)

    def reachable(self, granted: DeviceSet) -> list[Gpu | Mig]:
        units: list[Gpu | Mig] = []
        for gpu, devices in self._of_gpu.items():
            if any(map(granted.opens, devices)):
                units += [m for m in gpu.migs if any(map(granted.opens, self._of_mig[m]))] or [gpu]
        return units
