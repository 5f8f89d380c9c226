"""The gates on sharing the host's namespaces."""

from __future__ import annotations

from ociwrap.host import Unreadable
from ociwrap.spec.access import namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

_PROC_NAMES = {"network": "net", "mount": "mnt"}


def judge_host_namespaces(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    for kind, label, is_open in (("pid", "PID", settings["gates.host-pid"]),):
        if is_open:
            continue
        found = namespace(spec, kind)
        path = f"linux.namespaces[{found[0]}].path" if found else "linux.namespaces"
        try:
            if shares_with_host(spec, host, kind):
                message = f"shares the host's {label} namespace"
                decision.refuse(f"gates.host-{kind}", path, message, f"gates.host-{kind} = true")
        except Unreadable as error:
            decision.cannot_judge(path, error)


def shares_with_host(spec: Json, host: Host, kind: str) -> bool:
    found = namespace(spec, kind)
    if not found:
        return True
    joined = found[1].get("path")
    return bool(joined) and host.is_host_namespace(_PROC_NAMES.get(kind, kind), joined or "")
