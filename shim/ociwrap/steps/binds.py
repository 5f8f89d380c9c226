"""The allow-lists for the sources of bind mounts."""

from __future__ import annotations

from ociwrap.errors import shorten
from ociwrap.globs import matches_path
from ociwrap.host import Unreadable
from ociwrap.lean import clean_path, dump_json
from ociwrap.spec.access import bind_sources, is_bind, is_read_only, items
from ociwrap.steps.ownership import is_engines_own, is_pods_own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


# For a subPath, the kubelet binds a part of any volume here, a hostPath included.
_SUBPATHS = "/volume-subpaths/"


def judge_binds(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    gate = _Gate(settings, host, decision)
    for mount in filter(is_bind, items(spec, "mounts")):
        try:
            for real in {
                host.real_path(s) or clean_path(s) for s in bind_sources(mount, host.bundle)
            }:
                gate.judge(mount, real)
        except Unreadable as error:
            decision.cannot_judge(decision.mount_path(mount), error)


class _Gate:
    def __init__(self, settings: Settings, host: Host, decision: Decision) -> None:
        self._host = host
        self._decision = decision
        self._writable = settings["gates.allow-rw-binds"] or []
        self._readable = (settings["gates.allow-ro-binds"] or []) + self._writable
        self._leaves_nodes_to_the_filter = settings["devices.on-violation"] != "keep"

    def judge(self, mount: Json, real: str) -> None:
        if real == "/dev/null" or (self._leaves_nodes_to_the_filter and self._host.device(real)):
            return
        names = self._names(real)
        if self._is_own(real, names) or self._allows(self._writable, names):
            return
        if not is_read_only(mount):
            self._refuse(mount, "rw", names[0], f"binds the host's {shorten(names[0])} writable")
        elif not self._allows(self._readable, names):
            self._refuse(mount, "ro", names[0], f"binds the host's {shorten(names[0])}")
        elif "rbind" in mount["options"] and "rro" not in mount["options"]:
            for below in self._host.mount_table().below(real):
                if not below.is_read_only and not self._allows(self._writable, [below.point]):
                    message = (
                        f"leaves the mount at {shorten(below.point)} writable, as ro does "
                        "without rro (recursiveReadOnly in a pod)"
                    )
                    self._refuse(mount, "rw", below.point, message)

    def _names(self, real: str) -> list[str]:
        if _SUBPATHS not in real:
            return [real]
        origins = self._host.mount_table().other_names(real)
        return [name for name in origins if _SUBPATHS not in name] or [real]

    def _is_own(self, real: str, names: list[str]) -> bool:
        if _SUBPATHS not in real:
            return is_engines_own(real, self._host, self._decision) or is_pods_own(
                real, self._decision
            )
        # A subPathExpr can put the pod's uid into any path, so only the pod's directory counts.
        volumes = real.partition(_SUBPATHS)[0] + "/volumes/"
        return is_pods_own(volumes, self._decision) and any(n.startswith(volumes) for n in names)

    @staticmethod
    def _allows(patterns: list[str], names: list[str]) -> bool:
        return any(matches_path(pattern, name) for pattern in patterns for name in names)

    def _refuse(self, mount: Json, access: str, source: str, message: str) -> None:
        remedy = f"gates.allow-{access}-binds = [{dump_json(source)}]"
        self._decision.refuse("gates.bind", self._decision.mount_path(mount), message, remedy)
