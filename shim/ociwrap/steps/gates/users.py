"""The gates on the least uid and gid, as the host sees them."""

from __future__ import annotations

from ociwrap.decision.findings import Remedy
from ociwrap.decision.host_namespaces import shares_with_host
from ociwrap.host.host import Unreadable
from ociwrap.oci.access import items, lookup, namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from ociwrap.decision.case import Case
    from ociwrap.host.host import Host
    from ociwrap.oci.types import Spec


def judge_user(case: Case) -> None:
    """Refuse a process whose uid, or any of whose gids, is below the policy's least."""
    # CRI-O runs every sandbox as root, whatever the pod or the pause image says.
    if case.spec.get("process") is None or (case.subject.is_sandbox and case.subject.is_cri_os):
        return
    settings, user = case.settings, lookup(case.spec, "process.user") or {}
    own_gids = settings["defaults.additional-gids"] + settings["force.additional-gids"]
    own_gids += case.asked.outline.get("carried", {}).get("gids", [])
    gids = {"gid": user.get("gid") or 0} | {
        f"additionalGids[{index}]": gid
        for index, gid in enumerate(user.get("additionalGids") or ())
        if gid not in own_gids
    }
    _judge_ids(case, "gates.min-uid", "uid", {"uid": user.get("uid") or 0})
    _judge_ids(case, "gates.min-gid", "gid", gids)


def _judge_ids(
    case: Case, gate: Literal["gates.min-uid", "gates.min-gid"], kind: str, ids: dict[str, int]
) -> None:
    if not (least := case.settings[gate]):
        return
    if case.manifest:
        case.manifest.needed_ids[kind] = least
    try:
        ranges = id_ranges(case.spec, kind, case.host)
    except Unreadable as error:
        case.cannot_judge("linux.namespaces", error)
        return
    for field, number in ids.items():
        path = f"process.user.{field}"
        on_host = [out + number - at for at, out, size in ranges if at <= number < at + size]
        if not on_host:
            case.refuse(gate, path, f"{kind} {number} stands for no {kind} of the host")
        elif (lowest := min(on_host)) < least and not (
            case.manifest and _is_made_up(case.spec, field)
        ):
            mapped = f", which is {lowest} on the host," if lowest != number else ""
            message = f"{kind} {number}{mapped} is below {least}"
            case.refuse(gate, path, message, Remedy(gate, lowest))


def _is_made_up(model: Spec, field: str) -> bool:
    """A manifest's model leaves out the ids that the image decides, and invents any mapping."""
    is_left_out = field in ("uid", "gid") and field not in model["process"]["user"]
    return is_left_out or bool(namespace(model, "user"))


def id_ranges(spec: Spec, kind: str, host: Host) -> list[list[int]]:
    """List the id ranges, each as its first id inside, its first on the host, and its length."""
    found = namespace(spec, "user")
    if not found or shares_with_host(spec, host, "user"):
        # To the kernel the last id means "unchanged", which would leave the process root.
        return [[0, 0, (1 << 32) - 1]]
    joined = found[1].get("path") or ""
    if joined.startswith("/proc/") and joined.endswith("/ns/user"):
        text = host.read_text(joined.removesuffix("ns/user") + f"{kind}_map") or ""
        return [[int(word) for word in line.split()] for line in text.splitlines()]
    stated = items(spec, "linux.uidMappings") if kind == "uid" else items(spec, "linux.gidMappings")
    return [[m.get("containerID") or 0, m.get("hostID") or 0, m.get("size") or 0] for m in stated]
