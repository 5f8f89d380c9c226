"""The network namespace of a trial's pod. It has interfaces, as a CNI plugin would give it."""

import re
from contextlib import suppress
from pathlib import Path

from ociwrap.linux import namespaces, native
from ociwrap.policy.settings import Settings

_OWN = "/proc/thread-self/ns/net"
_OF_AN_INTERFACE = re.compile(r"net\.\w+\.(?:conf|neigh)\.([^.]+)\.")


def make_network(at: Path, settings: Settings) -> None:
    """Make one that leads nowhere, and keep it by a mount, as an engine does."""
    at.touch()
    with open(_OWN) as former:
        namespaces.unshare_network()
        try:
            namespaces.bind(_OWN, str(at))
            _add_interfaces(_interfaces_for(settings))
        finally:
            native.join_namespace(former.fileno())


def _interfaces_for(settings: Settings) -> set[str]:
    """A real pod may have any interface that a sysctl names."""
    sysctls = *settings["defaults.sysctls"], *settings["force.sysctls"]
    named = {found[1].replace("/", ".") for found in map(_OF_AN_INTERFACE.match, sysctls) if found}
    return {"eth0", *named} - {"all", "default", "lo"}


def _add_interfaces(names: set[str]) -> None:
    # It is slow to import, and the agent's other node calls have no use for it.
    from pyroute2 import IPRoute, NetlinkError  # type: ignore[import-untyped]

    with IPRoute() as netlink:
        for number, name in enumerate(sorted(names)):
            with suppress(NetlinkError):  # then the runtime names the sysctl that it cannot set
                netlink.link("add", ifname=name, kind="veth", peer=f"trial-peer{number}")
