"""The gates on sharing the host's namespaces, and on the name in the container's own."""

from __future__ import annotations

from ociwrap.errors import shorten
from ociwrap.host import Unreadable
from ociwrap.spec.access import namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

_PROC_NAMES = {"network": "net", "mount": "mnt"}
_LONGEST_HOSTNAME = 64


def judge_host_namespaces(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    for kind, label, is_open in (
        ("pid", "PID", settings["gates.host-pid"]),
        ("ipc", "IPC", settings["gates.host-ipc"]),
        ("network", "network", settings["gates.host-network"]),
        ("mount", "mount", settings["gates.host-mount"]),
    ):
        if is_open:
            continue
        found = namespace(spec, kind)
        path = f"linux.namespaces[{found[0]}].path" if found else "linux.namespaces"
        rule = f"gates.host-{kind}"
        try:
            # Whoever's a joined mount namespace is, none of its mounts has been judged.
            if kind == "mount" and found and found[1].get("path"):
                decision.refuse(rule, path, "joins another mount namespace", f"{rule} = true")
            elif shares_with_host(spec, host, kind):
                message = f"shares the host's {label} namespace"
                decision.refuse(rule, path, message, f"{rule} = true")
        except Unreadable as error:
            decision.cannot_judge(path, error)


def shares_with_host(spec: Json, host: Host, kind: str) -> bool:
    found = namespace(spec, kind)
    if not found:
        return True
    joined = found[1].get("path")
    return bool(joined) and host.is_host_namespace(_PROC_NAMES.get(kind, kind), joined or "")


def judge_hostname(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    name = spec["hostname"]
    is_plain = name.isascii() and all(char.isalnum() or char in "_.-" for char in name)
    if not (is_plain and name[0].isalnum() and len(name) <= _LONGEST_HOSTNAME):
        message = (
            f'"{shorten(name)}" is no hostname: it has up to {_LONGEST_HOSTNAME} letters, digits '
            "and _ . - and starts with a letter or digit"
        )
        remedy = "gates.invalid-hostname = true"
        decision.refuse("gates.invalid-hostname", "hostname", message, remedy)


def is_in_host_user_namespace(spec: Json, host: Host, decision: Decision) -> bool:
    """False also when it cannot be told, which the decision then records."""
    try:
        return shares_with_host(spec, host, "user")
    except Unreadable as error:
        decision.cannot_judge("linux.namespaces", error)
        return False
