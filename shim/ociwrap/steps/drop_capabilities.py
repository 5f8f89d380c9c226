"""Capabilities that the policy takes away. The gates see what is left."""

from __future__ import annotations

from ociwrap import capabilities
from ociwrap.errors import summarise
from ociwrap.steps.privilege import pin_capabilities

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


# What containerd and Docker give a container that asks for nothing.
_UNASKED = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD"),
    *("NET_BIND_SERVICE", "NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}


def drop_capabilities(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    process = spec.get("process")
    if process is None:
        return
    pin_capabilities(process, decision)
    sets = process.get("capabilities") or {}
    for rule, names, reach in (
        ("force.drop-capabilities", settings["force.drop-capabilities"], None),
        ("defaults.drop-capabilities", settings["defaults.drop-capabilities"], _UNASKED),
    ):
        held = capabilities.held_by(process)
        dropped = held if "ALL" in names else held.intersection(names)
        dropped = dropped.intersection(reach) if reach else dropped
        if not dropped:
            continue
        for kind in capabilities.SETS:
            if sets.get(kind):
                sets[kind] = [one for one in sets[kind] if capabilities.meaning(one) not in dropped]
        listed = summarise(sorted(f"CAP_{name}" if name else "unknown ones" for name in dropped), 6)
        decision.edit(rule, "process.capabilities", f"dropped {listed}", f'reset = ["{rule}"]')
