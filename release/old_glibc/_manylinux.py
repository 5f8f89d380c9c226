"""pip asks this module which wheels fit (PEP 600). It would take any that fit this machine."""


def manylinux_compatible(major: int, minor: int, machine: str) -> bool:
    return (major, minor) <= (2, 28)
