"""The options under `resources` that name a disk."""

from __future__ import annotations

from ociwrap.spec.access import ensure
from ociwrap.steps.limits import RESOURCES
from ociwrap.steps.resource_options import DEFAULT, FORCE, Options, reset

# Each option's list under blockIO, the member that holds the amount, and the v2 file.
DISK_FIELDS = {
    "blkio-weight-device": ("weightDevice", "weight", "io.bfq.weight"),
    "device-read-bps": ("throttleReadBpsDevice", "rate", "io.max"),
    "device-write-bps": ("throttleWriteBpsDevice", "rate", "io.max"),
    "device-read-iops": ("throttleReadIOPSDevice", "rate", "io.max"),
    "device-write-iops": ("throttleWriteIOPSDevice", "rate", "io.max"),
}


def limit_disks(options: Options) -> None:
    for option, (_, member, _) in DISK_FIELDS.items():
        if option not in options:
            continue
        if not options.supports("device-weight" if member == "weight" else "throttle"):
            options.ignore(option, "this host's cgroups have no such setting")
            continue
        # For one disk the last entry wins, so a forced one beats a default.
        chosen = {}
        for rule, entries in ((DEFAULT, options.defaults), (FORCE, options.forced)):
            for path, amount in entries.get(option, ()):
                disk = options.host.device(path)
                if disk and disk.kind == "b":
                    chosen[disk.major, disk.minor] = rule, path, amount
                else:
                    options.reject(option, f"names {path}, which is no disk here; correct it")
        for numbers, (rule, path, amount) in chosen.items():
            _limit(options, option, rule, numbers, path, amount)


def _limit(
    options: Options, option: str, rule: str, numbers: tuple[int, int], path: str, amount: int
) -> None:
    name, member, file = DISK_FIELDS[option]
    field = f"{RESOURCES}.blockIO.{name}"
    stated = [
        entry
        for entry in options.get(f"blockIO.{name}") or ()
        if (entry.get("major") or 0, entry.get("minor") or 0) == numbers
    ]
    has_file = file in options.unified
    if rule == FORCE and has_file and file not in options.forced.get("cgroup-conf", {}):
        del options.unified[file]
        message = f"removed {file}, which could override {option}"
        options.decision.edit(rule, f"{RESOURCES}.unified", message, reset(rule, option))
    if (stated and rule == DEFAULT) or (options.is_update and not stated):
        return
    if {entry.get(member) for entry in stated} != {amount}:
        if not stated:
            stated = [{"major": numbers[0], "minor": numbers[1]}]
            ensure(options.spec, field, []).extend(stated)
        for entry in stated:
            entry[member] = amount
        options.decision.edit(rule, field, f"set {option} of {path} to {amount}")
