"""The operator's own bind mounts and tmpfs."""

from __future__ import annotations

from ociwrap.host import Unreadable
from ociwrap.spec.access import insert_mount, lookup, mounts_at, remove_mount

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.policy.mount_values import Mount
    from ociwrap.spec.access import Json


def inject_mounts(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    # For one destination the last entry that applies wins, so a forced one beats a default.
    chosen: dict[str, tuple[str, Mount]] = {}
    missing: dict[str, str] = {}
    for rule, entries in (
        ("defaults.mounts", settings["defaults.mounts"]),
        ("defaults.tmpfs", settings["defaults.tmpfs"]),
        ("force.mounts", settings["force.mounts"]),
        ("force.tmpfs", settings["force.tmpfs"]),
    ):
        for entry in entries:
            target = entry["destination"]
            if rule.startswith("defaults") and mounts_at(spec, target):
                continue
            if entry["only_if_read_only"] and not lookup(spec, "root.readonly"):
                continue
            if entry["type"] == "tmpfs" or _source_exists(entry, host, decision):
                chosen[target] = rule, entry
                missing.pop(target, None)
            elif not entry["optional"]:
                missing[target] = entry["source"]

    for source in missing.values():
        decision.refuse(
            "mounts.missing",
            "mounts",
            f"the policy mounts {source}, which this host lacks; "
            'create it, or add "optional" to the entry\'s options',
        )
    for rule, entry in chosen.values():
        _place(spec, rule, entry, decision)


def _source_exists(entry: Mount, host: Host, decision: Decision) -> bool:
    try:
        return host.stat(entry["source"]) is not None
    except Unreadable as error:
        decision.cannot_judge("mounts", error)
        return True


def _place(spec: Json, rule: str, entry: Mount, decision: Decision) -> None:
    target = entry["destination"]
    mount = {
        "destination": target,
        "type": entry["type"],
        "source": entry["source"],
        "options": list(entry["options"]),
    }
    existing = mounts_at(spec, target)
    if existing == [mount]:
        return
    for other in existing:
        remove_mount(spec, other)
    insert_mount(spec, mount)
    what = "a tmpfs" if entry["type"] == "tmpfs" else entry["source"]
    message = f"mounted {what} at {target}" + (" read-only" if "ro" in entry["options"] else "")
    if existing:
        decision.edit(rule, decision.mount_path(existing[-1]), f"{message}, in place of this mount")
    else:
        decision.edit(rule, "mounts", message)
