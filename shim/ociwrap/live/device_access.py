"""Changes which devices a running container's cgroup allows. Each change notes how to undo it."""

import os
from contextlib import ExitStack
from itertools import takewhile

from ociwrap.base.errors import Failure
from ociwrap.host.cgroup_files import Cgroup
from ociwrap.linux import native
from ociwrap.linux.devices import EVERYTHING, OCI_DEFAULTS, UNDENIABLE, Devices, DeviceSet
from ociwrap.live import systemd
from ociwrap.live.dev_directory import quietly
from ociwrap.live.device_program import compile_program
from ociwrap.oci.device_rules import is_reset, of_rule
from ociwrap.oci.types import DeviceRule


def live_access(cgroup: Cgroup, devices: list[Devices]) -> list[str]:
    """Ask the kernel which of "r" and "w" each device has. On v2 the cgroup must not be frozen."""
    fd = os.open(f"{cgroup.directory('devices')}/cgroup.procs", os.O_WRONLY)
    try:
        # A wildcard is probed by its last device, the least likely to have its own device rule.
        samples = [Devices(d.kind, d.major % 4096, d.minor % (1 << 20)) for d in devices]
        return native.probe_devices(fd, samples)
    finally:
        os.close(fd)


def require_changeable(cgroup: Cgroup, device_rules: list[DeviceRule]) -> None:
    """Fail on cgroup v2 if a denial is in force, since the program is rebuilt from grants alone."""
    in_force = takewhile(lambda device_rule: not is_reset(device_rule), reversed(device_rules))
    if cgroup.is_v2 and (denial := next((one for one in in_force if not one.get("allow")), None)):
        raise Failure(
            f'linux.resources.devices: the container has the denial "{of_rule(denial)}", '
            "so on cgroup v2 a change could take other devices away; "
            "create it again with rules that deny all and then only allow"
        )


def change_access(
    cgroup: Cgroup, after: DeviceSet, added: list[Devices], removed: list[Devices], undo: ExitStack
) -> None:
    """Allow and deny devices, and verify it. `after` is all resulting grants but the runtime's."""
    if not cgroup.directory("devices"):
        raise Failure("the container has no device cgroup")
    if cgroup.is_v2:
        _change_programs(cgroup, after, added, removed, undo)
    else:
        _change_lists(cgroup, added, removed, undo)
    changed = added + removed
    for device, access in zip(changed, live_access(cgroup, changed), strict=True):
        if device in removed and access:
            raise Failure(f"the cgroup still allows {device.numbers}, by a rule that is not ours")
        if device in added and set(device.access) - {"m", *access}:
            raise Failure(f"a cgroup above the container's denies {device.numbers}")


def _change_lists(
    cgroup: Cgroup, added: list[Devices], removed: list[Devices], undo: ExitStack
) -> None:
    before = live_access(cgroup, added)
    _change_unit(cgroup, added, removed, undo)
    changes = [("devices.deny", "devices.allow", device, device) for device in removed]
    changes += [
        ("devices.allow", "devices.deny", device, device.without_access(had))
        for device, had in zip(added, before, strict=True)
    ]
    for file, opposite, device, difference in changes:
        for error in cgroup.write([(file, str(device))]):
            raise error
        if difference.access:
            undo.callback(cgroup.write, [(opposite, str(difference))])


def _change_programs(
    cgroup: Cgroup, after: DeviceSet, added: list[Devices], removed: list[Devices], undo: ExitStack
) -> None:
    # Runtimes differ in what they allow unasked, so that is read from the container.
    optional = zip(UNDENIABLE, live_access(cgroup, UNDENIABLE), strict=True)
    own = [device.with_access(access) for device, access in optional if access]
    own += OCI_DEFAULTS + [devices.with_access("m") for devices in EVERYTHING]
    instructions = compile_program(own + after.members())
    program = native.load_device_program(instructions)

    pins = _pins_of(cgroup.unit) if cgroup.unit else []
    guarded = filter(None, (cgroup, cgroup.of_unit if pins else None))
    paths = [one.directory("devices") or "" for one in guarded]
    directories = [os.open(path, os.O_RDONLY | os.O_DIRECTORY) for path in paths]
    for directory in directories:
        before = native.attached_device_programs(directory)
        # Restoring them fails if they are still attached, because they were never replaced.
        undo.callback(quietly, native.replace_device_programs, directory, before)
    _change_unit(cgroup, added, removed, undo)
    for path in pins:
        undo.callback(quietly, _pin, native.pinned_program(path), path)
        # A copy, because systemd would keep trying to attach a program that is there already.
        _pin(native.load_device_program(instructions), path)
    for directory in directories:
        native.replace_device_programs(directory, [program])


def _pins_of(unit: str) -> list[str]:
    """List the programs that systemd attaches for crun 1.23 and later. The list cannot change."""
    listed = systemd.properties(unit, "BPFProgram")["BPFProgram"]
    return [entry.removeprefix("device:") for entry in listed if entry.startswith("device:")]


def _pin(program: int, path: str) -> None:
    native.pin_program(program, temporary := f"{path}_{os.getpid()}")  # bpffs allows no dot
    os.rename(temporary, path)


def _change_unit(
    cgroup: Cgroup, added: list[Devices], removed: list[Devices], undo: ExitStack
) -> None:
    unit = cgroup.unit
    shown = systemd.properties(unit, "DevicePolicy", "DeviceAllow") if unit else {}
    before = shown.get("DeviceAllow", [])
    if not unit or (not before and shown["DevicePolicy"] == ["auto"]):
        return  # systemd guards no device here
    changed = [f"/{device.link_name}" for device in (*added, *removed)]
    entries = [entry for entry in before if entry.split()[0] not in changed]
    entries += [f"/{device.link_name} {device.access}" for device in added]
    systemd.set_list(unit, "DeviceAllow", entries)
    undo.callback(systemd.set_list, unit, "DeviceAllow", before)
