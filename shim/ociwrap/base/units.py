"""Amounts of memory and CPU, and versions: how they are read, and how messages spell them."""

CPU_PERIOD = 100_000
LEAST_QUOTA = 1000
MOST_PIDS = 1 << 22
MOST_CPUS = 1 << 20
LARGEST_INT64 = (1 << 63) - 1
_MULTIPLIERS = "kmgtp"


def spell_size(count: int) -> str:
    """Write a size exactly, in a form that a policy accepts, such as "512m"."""
    for power in range(len(_MULTIPLIERS), 0, -1):
        if count > 0 and count % 1024**power == 0:
            return f"{count // 1024**power}{_MULTIPLIERS[power - 1]}"
    return "unlimited" if count < 0 else str(count)


def spell_cpus(quota: int, period: int = CPU_PERIOD) -> str:
    """Write a quota as CPUs, rounded up so that a ceiling of that many admits it."""
    whole, part = divmod(-(-quota * CPU_PERIOD // period), CPU_PERIOD)
    return f"{whole}.{part:05}".rstrip("0").rstrip(".")


def is_decimal(text: str) -> bool:
    digits = text.replace(".", "", 1)
    return digits.isascii() and digits.isdecimal() and len(digits) <= 60


def scaled(decimal: str, multiplier: int) -> int:
    """Multiply a decimal exactly and round down. With floats, 0.29 * 100000 gives 28999."""
    whole, _, part = decimal.partition(".")
    return int(int(whole + part) * multiplier // 10 ** len(part))


def kernel_number(text: str) -> int | None:
    """Parse a plain decimal. Return None for "max", and for the kernel's octal and hex."""
    text = text.strip()
    is_plain = text.isascii() and text.isdecimal() and len(text) < 20
    return int(text) if is_plain and (text == "0" or text[0] != "0") else None


def kernel_size(text: str) -> int | None:
    text = text.strip().lower()
    power = _MULTIPLIERS.find(text[-1:] or "?") + 1
    number = kernel_number(text[:-1] if power else text)
    return None if number is None else number << 10 * power


def version_numbers(text: str) -> list[int]:
    """Split a dotted version, less trailing zeros so that 12.0 is 12. Return [] if invalid."""
    parts = text.split(".")
    if not all(part.isascii() and part.isdecimal() and len(part) < 10 for part in parts):
        return []
    numbers = [int(part) for part in parts]
    while len(numbers) > 1 and not numbers[-1]:
        numbers.pop()
    return numbers


def leading_version(text: str) -> list[int]:
    words = "".join(char if char in "0123456789" else " " for char in text[:40]).split()
    return [int(word) for word in words[:2]]
