"""What this host has of AppArmor."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.host.host import Host

_SECURITYFS = "/sys/kernel/security/apparmor"


def is_enabled(host: Host) -> bool:
    """Test as runc does. Without AppArmor, runc fails at a profile and crun ignores it."""
    switch = host.read_text("/sys/module/apparmor/parameters/enabled") or ""
    return switch.startswith("Y") and host.is_directory(_SECURITYFS)


def is_used_by_engines(host: Host) -> bool:
    """Test whether an engine gives its containers a profile, which it needs the parser to load."""
    return is_enabled(host) and host.is_regular("/sbin/apparmor_parser")


def is_loaded(host: Host, profile: str) -> bool:
    """Each line of the kernel's list is a name, and then its mode in brackets."""
    lines = (host.read_text(f"{_SECURITYFS}/profiles") or "").splitlines()
    return profile in (line.rpartition(" (")[0] for line in lines)
