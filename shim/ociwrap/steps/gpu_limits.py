"""Which GPUs a container may have, and how many. Judged by its cgroup rules, whoever wrote them."""

from __future__ import annotations

from ociwrap.devices import granted_by
from ociwrap.host import Unreadable
from ociwrap.nvidia.kernel import Gpu, Mig, NoDriver
from ociwrap.spec.access import items
from ociwrap.steps.device_filter import ensure_reset

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.nvidia.driver import Driver
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

_MOST_GPUS = 254  # the last two minors are the control nodes
_RULES = "linux.resources.devices"


def limit_gpus(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    try:
        if host.has_nvidia_module(settings):
            ensure_reset(spec, decision)
            driver = host.nvidia_driver(settings)
            if units := reachable(driver, items(spec, _RULES)):
                _judge(units, driver, host, decision)
    except NoDriver as error:
        decision.refuse("nvidia.no-driver", _RULES, f"the policy limits GPUs, but {error}")
    except Unreadable as error:
        decision.cannot_judge(_RULES, error)


def _judge(units: list[Gpu | Mig], driver: Driver, host: Host, decision: Decision) -> None:
    settings, namespace = decision.settings, decision.subject.namespace
    allowed = allowed_of(units, driver, decision)
    for unit in units:
        if unit not in allowed:
            name = unit.long_name if isinstance(unit, Mig) else unit.uuid or unit.address
            remedy = f'nvidia.allow-gpus = ["{name}"]'
            decision.refuse("nvidia.not-allowed", _RULES, f"{unit} is not allowed", remedy)
    most = settings["nvidia.max-gpus"]
    if most is not None and len(units) > most:
        message = f"has {len(units)} GPUs, and may have {most}"
        decision.refuse("nvidia.too-many", _RULES, message, f"nvidia.max-gpus = {len(units)}")
    most = settings["nvidia.max-gpus-per-namespace"]
    if most is not None and namespace:
        others = [u for rules in host.device_rules_in(namespace) for u in reachable(driver, rules)]
        total = len({*units, *others})
        if total > most:
            message = f"would give {namespace} {total} of this node's GPUs, and it may have {most}"
            remedy = f"nvidia.max-gpus-per-namespace = {total}"
            decision.refuse("nvidia.too-many", _RULES, message, remedy)


def allowed_of(units: list[Gpu | Mig], driver: Driver, decision: Decision) -> list[Gpu | Mig]:
    """An entry for a GPU covers its MIG devices. One for another node's GPU matches nothing."""
    names = decision.settings["nvidia.allow-gpus"]
    if names is None or "all" in names:
        return units
    allowed = [driver.find(name) for name in names]
    return [u for u in units if u in allowed or (isinstance(u, Mig) and u.gpu in allowed)]


def reachable(driver: Driver, rules: list[Json]) -> list[Gpu | Mig]:
    granted = granted_by(rules)

    def opens(name: str) -> bool:
        device = driver.device(name)
        return bool(device and granted.opens(device))

    known = {gpu.minor for gpu in driver.gpus}
    if driver.kernel.faults and any(
        opens(f"nvidia{n}") for n in range(_MOST_GPUS) if n not in known
    ):
        raise NoDriver(driver.kernel.faults[0])
    units: list[Gpu | Mig] = []
    for gpu in driver.gpus:
        if any(map(opens, (f"nvidia{gpu.minor}", *driver.kernel.drm_nodes(gpu)))):
            migs = [m for m in gpu.migs if opens(driver.capability_node(m.capabilities[-1]))]
            units += migs or [gpu]
    return units
