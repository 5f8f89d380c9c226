"""The pairs of a runtime and a machine on which the tests run a container."""

from integration.lab.cgroups import hierarchies

# Debian has runc 1.1 and crun 1.8. conda-forge and Debian's unstable have the current ones.
SETUPS = {
    "runc-1.1": ("debian-runc", "host"),
    "runc-new": ("conda-runc", "host"),
    "crun-1.8": ("debian-crun", "pure"),
    "runc-1.1-v2": ("debian-runc", "v2"),
}
HAS_V1 = any(hierarchy.type == "cgroup" for hierarchy in hierarchies())
if HAS_V1:
    SETUPS["crun-new"] = ("conda-crun", "pure")  # built without the v2 device program
V1_SETUPS = [name for name, (_, layout) in SETUPS.items() if layout != "v2" and HAS_V1]
# In the virtual machine, where a container takes seconds.
GUEST_SETUPS = {
    "runc-1.1-systemd": ("debian-runc", "guest", True),
    "crun-1.8-systemd": ("debian-crun", "guest", True),
    "crun-new-systemd": ("unstable-crun", "guest", True),
    "runc-new-guest": ("conda-runc", "guest", False),
}
