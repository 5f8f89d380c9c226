"""`doctor`: the NVIDIA driver and the CDI files."""

from collections.abc import Iterator

from ociwrap.cdi.registry import Registry
from ociwrap.decision import Decision
from ociwrap.host import Host
from ociwrap.node.diagnosis import Diagnosis, from_failure, ok, warning
from ociwrap.nvidia.kernel import NoDriver
from ociwrap.policy.keys import Policy
from ociwrap.steps.cdi_edits import apply_devices


def check_driver(policy: Policy, host: Host) -> Iterator[Diagnosis]:
    if not host.has_nvidia_module(policy["settings"]):
        yield ok("driver", "no NVIDIA driver is loaded, so requests for GPUs are refused")
        return
    try:
        driver = host.nvidia_driver(policy["settings"])
        libraries = driver.installation.libraries()
        driver.ask_nvml()
    except NoDriver as fault:
        yield from_failure("driver", str(fault))
        return
    yield from (from_failure("driver", fault) for fault in driver.kernel.faults)
    if not driver.device("nvidia-uvm"):
        yield warning("driver", "nvidia-uvm is not loaded, so CUDA fails", "modprobe nvidia-uvm")
    found = (
        f"{len(driver.gpus)} GPUs and {len(libraries)} libraries under {driver.installation.root}"
    )
    yield ok("driver", f"NVIDIA {driver.kernel.version}, with {found}")


def check_cdi(policy: Policy, host: Host) -> Iterator[Diagnosis]:
    """Each device is applied to an empty spec, as a request would."""
    registry: Registry = host.cdi(policy["settings"])
    faults, count = [], 0
    for file in registry.files:
        file.load()
        faults += [f"{file.path}: {file.fault}"] if file.fault else []
        for device in file.document.get("devices", ()):
            decision = Decision.blank(policy)
            apply_devices([f"{file.document['kind']}={device['name']}"], "", host, decision)
            faults += [violation.message for violation in decision.violations[:1]]
            count += 1
    yield from (from_failure("cdi", fault) for fault in dict.fromkeys(faults))
    if not faults:
        yield ok("cdi", f"{count} devices in {len(registry.files)} files")
