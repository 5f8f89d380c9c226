"""The options under `resources`, read and checked as nerdctl does, and the ceilings."""

from __future__ import annotations

import re

from ociwrap.base.units import CPU_PERIOD, LEAST_QUOTA, MOST_CPUS, MOST_PIDS, is_decimal, scaled
from ociwrap.policy import values
from ociwrap.policy.values import BadValue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

    from ociwrap.policy.settings import ResourceOption

    Parser = Callable[[object], Any]

# nerdctl takes 0, and for some options -1, as not given. A rule can undo an option so.
UNSET = ""
NO_LIMIT = ("-1", "unlimited", "max")
# The runtime itself needs about this much while it starts a container.
_LEAST_MEMORY = 1 << 20


def _spelling(value: object) -> str:
    return values.text(value).strip().lower()


def _optional(parse: Parser, *unset: str) -> Parser:
    return lambda value: UNSET if _spelling(value) in unset else parse(value)


def _limit(parse: Parser) -> Parser:
    return lambda value: -1 if _spelling(value) in NO_LIMIT else parse(value)


def cpus(value: object) -> int:
    """Parse a number of CPUs into an exact quota for the standard period: 0.29 is 29000."""
    spelling = values.word(value)
    number = spelling.removesuffix("m")
    if not is_decimal(number):
        raise BadValue('is not a number of CPUs; write it as in 1.5 or "500m"')
    quota = scaled(number, CPU_PERIOD // (1 if number == spelling else 1000))
    if not LEAST_QUOTA <= quota <= MOST_CPUS * CPU_PERIOD:
        raise BadValue(f"must be from 0.01 to {MOST_CPUS} CPUs")
    return quota


def memory(value: object) -> int:
    count = values.size(value)
    if count < _LEAST_MEMORY:
        raise BadValue(f'is {count} bytes, too little for any container; add a unit, as in "512m"')
    return count


def _cpu_list(value: object) -> str:
    parts = map(values.word, value) if isinstance(value, list) else [values.word(value)]
    listed = ",".join(parts).replace(" ", "")
    for part in listed.split(","):
        found = re.fullmatch("([0-9]{1,6})(?:-([0-9]{1,6}))?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise BadValue('must list numbers and rising ranges, as in "0-3,8"')
    return listed


def _per_device(parse: Parser, example: str) -> Parser:
    def parse_entry(value: object) -> list[object]:
        path, has_amount, amount = values.word(value).rpartition(":")
        if not has_amount or not path.startswith("/dev/"):
            raise BadValue(f'must be a disk under /dev and an amount, as in "/dev/sda:{example}"')
        try:
            return [path.strip(), parse(amount)]
        except BadValue as fault:
            raise BadValue(f"has an amount that {fault}") from None

    return parse_entry


def _device_weight(value: object) -> int:
    return 0 if _spelling(value) == "0" else values.integer(10, 1000)(value)


def _optional_size(value: object) -> int:
    return 0 if _spelling(value) == "0" else values.size_with_unit(value)


def _microseconds(value: object) -> int:
    found = re.fullmatch("([0-9]{1,9}) ?(us|ms|s)?", _spelling(value))
    if not found:
        raise BadValue('is not a time; write microseconds, or as in "20ms"')
    return int(found[1]) * {"ms": 1000, "s": 1_000_000}.get(found[2], 1)


def cgroup_file(name: str, value: object) -> tuple[str, str]:
    name = name.strip()
    if not re.fullmatch(r"[a-z_]+(\.[A-Za-z0-9_]+)+", name):
        raise BadValue('is not the name of a cgroup v2 file, such as "memory.high"')
    return name, values.text(value)


SINGLE_OPTIONS: dict[ResourceOption, Parser] = {
    "cpus": _optional(cpus, "0", "0.0"),
    "cpu-quota": _optional(values.integer(LEAST_QUOTA, (1 << 44) - 1), "0", "-1"),
    "cpu-period": _optional(values.integer(1000, 1_000_000), "0"),
    "cpu-shares": _optional(values.integer(2, 262144), "0"),
    "cpuset-cpus": lambda value: UNSET if value == "" else _cpu_list(value),
    "cpuset-mems": lambda value: UNSET if value == "" else _cpu_list(value),
    "cpu-rt-runtime": _optional(values.integer(1), "0"),
    "cpu-rt-period": _optional(values.integer(1), "0"),
    "memory": _optional(memory, "0"),
    "memory-swap": _optional(_limit(memory), "0"),
    "memory-reservation": _optional(values.size_with_unit, "0"),
    "memory-swappiness": _optional(values.integer(0, 100), "-1"),
    "oom-kill-disable": values.boolean,
    "kernel-memory": _optional(values.size, "0"),
    "pids-limit": _optional(values.integer(1, MOST_PIDS), "0", "-1"),
    "blkio-weight": _optional(values.integer(10, 1000), "0"),
    "cgroupns": values.choice("private", "host"),
    "oom-score-adj": values.integer(-1000, 1000),
    "cgroup-parent": _optional(values.word, ""),
    "cgroup-manager": values.choice("auto", "none"),
}
LIST_OPTIONS: dict[ResourceOption, Parser] = {
    "blkio-weight-device": _per_device(_device_weight, "500"),
    "device-read-bps": _per_device(values.size, "10m"),
    "device-write-bps": _per_device(values.size, "10m"),
    "device-read-iops": _per_device(values.integer(0), "100"),
    "device-write-iops": _per_device(values.integer(0), "100"),
}
# The [cgroup] table.
HOOK_OPTIONS: dict[str, Parser] = {
    "memory-high": _limit(memory),
    "memory-min": _optional_size,
    "memory-oom-group": values.boolean,
    "cpu-idle": values.boolean,
    "cpu-burst": _microseconds,
}


def ceiling(parse: Callable[[object], int]) -> Parser:
    """Make the parser of a ceiling, which reads "unlimited" as zero."""

    def parse_ceiling(value: object) -> int:
        if _spelling(value) == "0":
            raise BadValue('would admit nothing; write "unlimited" for no ceiling')
        return 0 if _spelling(value) in NO_LIMIT else parse(value)

    return parse_ceiling


def conflicts(options: Mapping[Any, Any]) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield each pair of options that cannot both hold, with the cause."""
    for other in ("cpu-quota", "cpu-period"):
        if options.get("cpus") and options.get(other):
            yield ("cpus", other), f"cpus and {other} both set the CPU limit; keep one"
    for smaller, larger, note in (
        ("memory", "memory-swap", ", which counts memory and swap together"),
        ("memory-reservation", "memory", ""),
        ("cpu-rt-runtime", "cpu-rt-period", ""),
    ):
        if 0 < options.get(larger, 0) < options.get(smaller, 0):
            yield (smaller, larger), f"{smaller} is more than {larger}{note}; change one"
