"""The gates on the least uid and gid, as the host sees them."""

from __future__ import annotations

from ociwrap.host import Unreadable
from ociwrap.spec.access import items, lookup, namespace
from ociwrap.steps.namespaces import shares_with_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


def judge_user(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    if spec.get("process") is None:
        return
    user = lookup(spec, "process.user") or {}
    own_gids = settings["defaults.additional-gids"] + settings["force.additional-gids"]
    own_gids += decision.made_with.get("carried", {}).get("gids", [])
    gids = {"gid": user.get("gid") or 0} | {
        f"additionalGids[{index}]": gid
        for index, gid in enumerate(user.get("additionalGids") or ())
        if gid not in own_gids
    }
    for rule, kind, least, ids in (
        ("gates.min-uid", "uid", settings["gates.min-uid"], {"uid": user.get("uid") or 0}),
        ("gates.min-gid", "gid", settings["gates.min-gid"], gids),
    ):
        if not least:
            continue
        try:
            ranges = _mappings(spec, kind, host)
        except Unreadable as error:
            decision.cannot_judge("linux.namespaces", error)
            continue
        for field, number in ids.items():
            path = f"process.user.{field}"
            on_host = [out + number - at for at, out, size in ranges if at <= number < at + size]
            if not on_host:
                decision.refuse(rule, path, f"{kind} {number} stands for no {kind} of the host")
            elif (lowest := min(on_host)) < least:
                mapped = f", which is {lowest} on the host," if lowest != number else ""
                message = f"{kind} {number}{mapped} is below {least}"
                decision.refuse(rule, path, message, f"{rule} = {lowest}")


def _mappings(spec: Json, kind: str, host: Host) -> list[list[int]]:
    """Each as its first id inside, its first id on the host, and its length."""
    found = namespace(spec, "user")
    if not found or shares_with_host(spec, host, "user"):
        # To the kernel the last id means "unchanged", which would leave the process root.
        return [[0, 0, (1 << 32) - 1]]
    joined = found[1].get("path") or ""
    if joined.startswith("/proc/") and joined.endswith("/ns/user"):
        text = host.read_text(joined.removesuffix("ns/user") + f"{kind}_map") or ""
        return [[int(word) for word in line.split()] for line in text.splitlines()]
    return [
        [entry.get(key) or 0 for key in ("containerID", "hostID", "size")]
        for entry in items(spec, f"linux.{kind}Mappings")
    ]
