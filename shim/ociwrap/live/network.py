"""The [network] table, in the network namespace that this process has joined."""

import errno
import ipaddress
import os
import socket
from typing import Any

from pyroute2 import IPRoute, NetlinkError  # type: ignore[import-untyped]

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json

# Routing rules block networks, since a route would lose to a more specific one.
# They come right after the routing rule for the namespace's own addresses.
_BLOCK_PRIORITY = 1
# The kernel takes a routing rule with no destination for a repeat of any other of its priority.
_BLOCK_ALL_PRIORITY = 2
_UNREACHABLE = 7
_LATENCY_SECONDS = 0.05
_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_LOOPBACK = 0x8
# Each difference as: what differs, what was decided, and what is there.
Drift = list[tuple[str, object, object]]


def apply(options: Json) -> None:
    with IPRoute() as netlink:
        what = ""
        try:
            for link in _links(netlink):
                name, mtu = link.get_attr("IFLA_IFNAME"), link.get_attr("IFLA_MTU")
                if "mtu" in options:
                    what, mtu = f"set the MTU of {name} to {options['mtu']}", options["mtu"]
                    netlink.link("set", index=link["index"], mtu=mtu)
                if "egress-rate" in options:
                    what = f"limit the rate of {name}"
                    _limit_rate(netlink, link["index"], options["egress-rate"] // 8, mtu)
            for network in options.get("unreachable", ()):
                what = f"make {network} unreachable"
                _block(netlink, network)
        except NetlinkError as error:
            raise Failure(f"cannot {what}: {error.args[1]}") from None


def _links(netlink: Any) -> list[Any]:
    return [link for link in netlink.get_links() if not link["flags"] & _LOOPBACK]


def _limit_rate(netlink: Any, index: int, bytes_per_second: int, mtu: int) -> None:
    # A bucket smaller than a packet, or than one tick's worth, would never reach the rate.
    burst = max(bytes_per_second // 100, 2 * mtu)
    limit = burst + int(bytes_per_second * _LATENCY_SECONDS)
    netlink.tc("replace", "tbf", index, 0x10000, rate=bytes_per_second, burst=burst, limit=limit)


def _block(netlink: Any, network: str) -> None:
    parsed = ipaddress.ip_network(network)
    family = _FAMILIES[parsed.version]
    if parsed.prefixlen:
        # With its length, since pyroute2 takes a bare 0.0.0.0 or :: for no destination.
        where = {"priority": _BLOCK_PRIORITY, "dst": str(parsed)}
    else:
        where = {"priority": _BLOCK_ALL_PRIORITY}
    try:
        netlink.rule("add", family=family, action="unreachable", **where)
    except NetlinkError as error:
        if error.code not in (errno.EEXIST, errno.EAFNOSUPPORT):  # the latter: there is no IPv6
            raise


def read_state() -> Json:
    with IPRoute() as netlink:
        addresses = list(netlink.get_addr())
        interfaces = [
            {
                "name": link.get_attr("IFLA_IFNAME"),
                "mtu": link.get_attr("IFLA_MTU"),
                "addresses": [_spell(one) for one in addresses if one["index"] == link["index"]],
                "egress_rate": _rate(netlink, link["index"]),
            }
            for link in _links(netlink)
        ]
        unreachable = [
            f"{one.get_attr('FRA_DST') or ('0.0.0.0' if version == 4 else '::')}/{one['dst_len']}"
            for version, family in _FAMILIES.items()
            for one in netlink.get_rules(family=family)
            if one["action"] == _UNREACHABLE and one["family"] == family
        ]
    return {"interfaces": interfaces, "unreachable": unreachable}


def _spell(address: Any) -> str:
    # On a point-to-point link, IFA_ADDRESS is the peer's.
    own = address.get_attr("IFA_LOCAL") or address.get_attr("IFA_ADDRESS")
    return f"{own}/{address['prefixlen']}"


def _rate(netlink: Any, index: int) -> int | None:
    """Read an interface's egress limit, in bits a second."""
    for qdisc in netlink.get_qdiscs(index):
        if qdisc.get_attr("TCA_KIND") == "tbf":
            return int(qdisc.get_attr("TCA_OPTIONS").get_attr("TCA_TBF_PARMS")["rate"]) * 8
    return None


def differences(options: Json, state: Json) -> Drift:
    """Compare the [network] table with what `read_state` found."""
    found: Drift = []
    for interface in state["interfaces"]:
        for option, member in (("mtu", "mtu"), ("egress-rate", "egress_rate")):
            if option in options and (actual := interface[member]) != options[option]:
                found.append((f"{option} of {interface['name']}", options[option], actual))
    # Not as text: an IPv4-mapped address has two spellings.
    blocked = {ipaddress.ip_network(text, strict=False) for text in state["unreachable"]}
    for network in options.get("unreachable", ()):
        wanted = ipaddress.ip_network(network)
        if wanted not in blocked and (wanted.version == 4 or os.path.exists("/proc/net/if_inet6")):
            found.append((network, "unreachable", "no rule"))
    return found
