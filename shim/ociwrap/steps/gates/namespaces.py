"""The gates on sharing the host's namespaces, and on the name in the container's own."""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.decision.findings import Remedy
from ociwrap.decision.host_namespaces import shares_with_host
from ociwrap.host.host import Gone
from ociwrap.oci.access import namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from ociwrap.decision.case import Case
    from ociwrap.oci.types import NamespaceKind

    _Gate = Literal["gates.host-pid", "gates.host-ipc", "gates.host-network", "gates.host-mount"]

_GATES: tuple[tuple[_Gate, NamespaceKind, str], ...] = (
    ("gates.host-pid", "pid", "PID"),
    ("gates.host-ipc", "ipc", "IPC"),
    ("gates.host-network", "network", "network"),
    ("gates.host-mount", "mount", "mount"),
)
_LONGEST_HOSTNAME = 64


def judge_host_namespaces(case: Case) -> None:
    """Refuse each namespace that is the host's while its gate is closed."""
    for gate, kind, label in _GATES:
        if case.settings[gate]:
            continue
        found, remedy = namespace(case.spec, kind), Remedy(gate, True)
        path = f"linux.namespaces[{found[0]}].path" if found else "linux.namespaces"
        with case.reading(path):
            # Whoever's a joined mount namespace is, none of its mounts has been judged.
            if kind == "mount" and found and found[1].get("path"):
                case.refuse(gate, path, "joins another mount namespace", remedy)
            elif shares_with_host(case.spec, case.host, kind):
                case.refuse(gate, path, f"shares the host's {label} namespace", remedy)


def is_in_hosts(case: Case, kind: NamespaceKind) -> bool:
    """Test for one of the host's namespaces, at `exec` too. Raises Unreadable."""
    if case.asked.verb != "create":
        return kind in case.asked.outline.get("host_namespaces", ())
    try:
        return shares_with_host(case.spec, case.host, kind)
    except Gone:
        return False


def judge_hostname(case: Case) -> None:
    """Refuse a hostname that is not a plain name."""
    name = case.spec.get("hostname")
    if not name or case.settings["gates.invalid-hostname"]:
        return
    is_plain = name.isascii() and all(char.isalnum() or char in "_.-" for char in name)
    if not (is_plain and name[0].isalnum() and len(name) <= _LONGEST_HOSTNAME):
        message = (
            f'"{shorten(name)}" is no hostname: it has up to {_LONGEST_HOSTNAME} letters, digits '
            "and _ . - and starts with a letter or digit"
        )
        remedy = Remedy("gates.invalid-hostname", True)
        case.refuse("gates.invalid-hostname", "hostname", message, remedy)


def is_in_host_user_namespace(case: Case) -> bool:
    """When that cannot be told, the answer is False and the case gets a finding."""
    with case.reading("linux.namespaces"):
        return shares_with_host(case.spec, case.host, "user")
    return False
