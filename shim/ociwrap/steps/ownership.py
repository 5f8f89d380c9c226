"""Tells the files that an engine made for this container from the rest of the host's."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host


# Engines' ids are long and random. A short one, such as "etc", could be any directory's name.
_SHORTEST_ID = 32


def is_engines_own(real_path: str, host: Host, decision: Decision) -> bool:
    """In the container's or the sandbox's directory: /etc/hosts, /dev/shm, an image's volume."""
    return any(
        len(name) >= _SHORTEST_ID and f"/{name}/" in real_path
        for name in (host.container_id, decision.subject.sandbox_id)
    )


def is_pods_own(real_path: str, decision: Decision) -> bool:
    """In the kubelet's directory for the pod: its secrets, emptyDirs and claimed volumes."""
    uid = decision.subject.pod_uid
    return len(uid) >= _SHORTEST_ID and f"/pods/{uid}/" in real_path
