"""`doctor`: the NVIDIA driver and the CDI files."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from ociwrap.base.errors import Failure, count
from ociwrap.doctor.diagnosis import Diagnosis, from_failure, ok, warning
from ociwrap.host.cdi_registry import CdiFile, cdi_registry
from ociwrap.host.host import Host
from ociwrap.host.machine import Machine
from ociwrap.install.gpus import generate_command
from ociwrap.judge.run import blank_case
from ociwrap.nvidia.cdi import NvidiaCdiEditor
from ociwrap.nvidia.driver import find_driver, has_module
from ociwrap.nvidia.hooks import is_cdi_hook
from ociwrap.nvidia.kernel import NeedsCdiFile, NoDriver
from ociwrap.nvidia.request import GPU_KIND
from ociwrap.nvidia.request_file import device_names
from ociwrap.policy.types import Policy


def check_drivers(policies: list[Policy], host: Host) -> Iterator[Diagnosis]:
    """Check once for each place where a policy looks. With several, say whose each result is."""
    keys: Final = ("nvidia.driver-root", "nvidia.dev-root", "nvidia.proc-root")
    by_place = {tuple(p["settings"][key] for key in keys): p for p in reversed(policies)}
    for policy in reversed(by_place.values()):
        whose = f"under {policy['name']}, " if len(by_place) > 1 else ""
        # A host remembers the one driver that it has found.
        for found in check_driver(policy, host if policy is policies[0] else Machine("/")):
            yield replace(found, message=whose + found.message)


def check_driver(policy: Policy, host: Host) -> Iterator[Diagnosis]:
    settings = policy["settings"]
    try:
        driver = find_driver(host, settings)
        libraries = driver.installation.libraries()
        driver.ask_nvml()
    except NeedsCdiFile as need:
        if files := cdi_registry(host, settings).of_kind(settings["nvidia.cdi-kind"] or GPU_KIND):
            yield ok("driver", f"this is a {need.platform} host, whose GPU {files[-1].path} gives")
        else:
            yield from_failure("driver", str(need), "warning")
        return
    except NoDriver as fault:
        if has_module(host, settings):
            yield from_failure("driver", str(fault))
        else:
            yield ok("driver", "no NVIDIA driver is loaded, so requests for GPUs are refused")
        return
    yield from (from_failure("driver", fault) for fault in driver.kernel.faults)
    if not driver.device("nvidia-uvm"):
        yield warning("driver", "nvidia-uvm is not loaded, so CUDA fails", "modprobe nvidia-uvm")
    found = f"{count(len(driver.gpus), 'GPU')} and {count(len(libraries), 'library', 'libraries')}"
    root = driver.installation.root
    yield ok("driver", f"NVIDIA {driver.kernel.version}, with {found} under {root}")


def check_cdi(policy: Policy, host: Host) -> Iterator[Diagnosis]:
    """Check each CDI device by applying it to an empty spec, as a request would."""
    registry = cdi_registry(host, policy["settings"])
    faults, devices = [], 0
    for file in registry.files:
        file.load()
        faults += [f"{file.path}: {file.fault}"] if file.fault else []
        for device in () if file.is_own else file.device_names():
            case, name = blank_case(policy, host), f"{file.document['kind']}={device}"
            NvidiaCdiEditor(case).apply_devices([name], "")
            faults += [violation.message for violation in case.found.violations[:1]]
            devices += 1
    for own in (file for file in registry.files if file.is_own and file.document):
        devices += len(own.document["devices"])
        for other in registry.files:  # ociwrap passes its own file over, but no engine does
            is_beside = other is not own and other.directory == own.directory
            if is_beside and other.document.get("kind") == GPU_KIND:
                both = " and ".join(sorted((own.path, other.path)))
                faults.append(f"{GPU_KIND} is defined by both {both}; remove one")
    outdated = [file for file in registry.files if _is_outdated(file, policy, host)]
    yield from (from_failure("cdi", fault) for fault in dict.fromkeys(faults))
    for file in outdated:
        message = f"{file.path} does not list the GPUs that this host has now"
        yield warning("cdi", message, generate_command(file.path, policy))
    if not faults and not outdated:
        yield ok("cdi", f"{count(devices, 'device')} in {count(len(registry.files), 'file')}")


def _is_outdated(file: CdiFile, policy: Policy, host: Host) -> bool:
    if not file.is_own or file.fault:
        return False
    try:
        names, gap = device_names(host, policy["settings"])
    except Failure:  # the driver has a check of its own
        return False
    return not gap and set(file.device_names()) != set(names)


def check_cdi_hooks(policy: Policy, host: Host, defaults: dict[str, str]) -> Iterator[Diagnosis]:
    """Find the hooks that only ociwrap can do without. `defaults` are not ociwrap's."""
    for file in cdi_registry(host, policy["settings"]).files if defaults else ():
        file.load()
        hooks = (path for path in file.hook_programs() if is_cdi_hook({"path": path}))
        if missing := next((path for path in hooks if not host.stat(path)), None):
            cause = f"its hooks run {missing}, which is missing"
        elif file.is_own:
            cause = "it only asks ociwrap for them"
        else:
            continue
        is_for_pods = file.document.get("kind", "").startswith("k8s.")
        for engine, handler in defaults.items():
            if is_for_pods and engine in ("docker", "podman"):
                continue
            message = f"the devices of {file.path} fail under {engine}'s default {handler}: {cause}"
            yield warning("cdi", message, f"ociwrap install {engine} --default")
