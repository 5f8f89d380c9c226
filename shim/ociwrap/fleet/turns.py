"""Takes turns with other nodes at restarting the engine. decision/turn.py says when.

Control-plane nodes share one Lease. Workers share some more, of which a node's name picks one.
"""

import hashlib
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from math import ceil

import httpx2
from lightkube import Client
from lightkube.models.meta_v1 import OwnerReference
from lightkube.resources.apps_v1 import DaemonSet

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.fleet import node
from ociwrap.fleet.lease import TurnLease
from ociwrap.fleet.observed import Turn
from ociwrap.fleet.options import object_name
from ociwrap.fleet.store import TurnStep
from ociwrap.fleet.wanted import Wanted

# The chart's account.yaml lists these names. They are the same for every handler.
CONTROL_PLANE_LEASE = "ociwrap-restart-control-plane"
WORKER_LEASES = [f"ociwrap-restart-workers-{number}" for number in range(100)]
_NODES_TO_A_LEASE = 20
_REQUESTS_IN_A_ROUND = 300  # by all waiting workers together
_CONTROL_PLANE_LABELS = (
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
    "node.kubernetes.io/microk8s-controlplane",
)
# k0s's kubelet registers with this one, and the first of the above follows later.
_K0S_ROLE = "node.k0sproject.io/role"


def is_control_plane(labels: dict[str, str]) -> bool:
    has_label = any(label in labels for label in _CONTROL_PLANE_LABELS)
    return has_label or labels.get(_K0S_ROLE) == "control-plane"


def workers_lease(node_name: str, nodes: int) -> str:
    choices = WORKER_LEASES[: max(1, ceil(nodes / _NODES_TO_A_LEASE))]
    return choices[int(hashlib.sha256(node_name.encode()).hexdigest(), 16) % len(choices)]


@dataclass(frozen=True)
class _Fleet:
    """What the agent's DaemonSet tells."""

    owner: OwnerReference
    created: datetime
    nodes: int  # 0 until its controller has counted them


class Turns:
    def __init__(
        self,
        wanted: Wanted,
        client: Client,
        node_name: str,
        own_node: Callable[[], Json],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`own_node` gives the Node as it was last seen, which is empty before that."""
        self._client, self._node_name, self._own_node = client, node_name, own_node
        self._handler, self._timers, self._clock = wanted.options.handler, wanted.timers, clock
        # A restart may take the agent with it, so this file names a Lease that it may hold.
        self._note = f"{wanted.options.own_directory}/turn"
        self._lease = self._noted_lease()
        self.may_hold = self._lease is not None
        self._fleet: _Fleet | None = None
        self._failure: str | None = None
        self._failing_since = self._due = clock()

    def seen(self) -> Turn:
        """Tell what is known, with no request."""
        lease = self._lease
        return Turn(
            is_worker=self._is_worker(),
            has_just_joined=self._has_just_joined(),
            is_held=lease is not None and lease.is_ours,
            lease=lease.name if lease else None,
            holder=lease.holder if lease else None,
            holder_seconds=lease.holder_seconds if lease else 0,
            failure=self._failure,
            failing_seconds=self._clock() - self._failing_since if self._failure else 0,
        )

    def follow(self, step: TurnStep) -> None:
        """Make the requests that are due. With no turn to ask for or to keep, there are none."""
        if step != "ask" and not self.may_hold:
            self._lease, self._fleet, self._failure, self._due = None, None, None, self._clock()
            return
        if step != "end" and self._clock() < self._due:
            return
        try:
            self._request(step)
        except (Failure, httpx2.HTTPError) as error:
            if not self._failure:
                self._failing_since = self._clock()
            self._failure = str(error).partition("\n")[0] or type(error).__name__
            if self._lease:
                self._lease.forget()
        else:
            self._failure = None
        # So that agents which began together do not go on together.
        self._due = self._clock() + self._pause() * random.uniform(0.5, 1.5)

    def _request(self, step: TurnStep) -> None:
        if not (self.may_hold and self._lease):
            self._ask()
            return
        self._lease.read()
        if self._lease.is_ours:
            self._lease.renew()
        if self._lease.is_ours and step == "end":
            self._lease.delete()
        if not self._lease.is_ours:  # also if an operator has deleted it, for the others to go on
            self._write_note(None)

    def _ask(self) -> None:
        if not self._own_node():
            raise Failure("the API server has not shown this Node yet")
        if not (self._fleet and self._fleet.nodes):
            self._fleet = self._read_fleet()
        if self._is_worker():
            name = workers_lease(self._node_name, self._fleet.nodes)
            seconds = self._timers.abandoned_by_worker
        else:
            name, seconds = CONTROL_PLANE_LEASE, self._timers.abandoned_by_control_plane
        if not (self._lease and self._lease.name == name):
            self._lease = self._lease_named(name)
        self._lease.read()
        if self._lease.is_free or self._lease.is_ours:
            self._write_note(name)  # first, since the answer may be lost
            self._lease.take(self._fleet.owner, seconds)
            if not self._lease.is_ours:
                self._write_note(None)

    def _pause(self) -> float:
        if not self._own_node():  # so nothing was sent
            return 0
        if self._failure or self.may_hold:
            return self._timers.retry
        if self._fleet and self._is_worker():
            return self._timers.between_rounds * self._fleet.nodes / _REQUESTS_IN_A_ROUND
        return 0

    def _is_worker(self) -> bool:
        found = self._own_node()
        return bool(found) and not is_control_plane(found["metadata"].get("labels", {}))

    def _has_just_joined(self) -> bool:
        if not self._fleet:
            return False
        joined = datetime.fromisoformat(self._own_node()["metadata"]["creationTimestamp"])
        is_recent = abs(time.time() - joined.timestamp()) < self._timers.steady
        return is_recent and joined > self._fleet.created

    def _read_fleet(self) -> _Fleet:
        found = self._client.get(DaemonSet, object_name(self._handler)).to_dict()
        metadata = found["metadata"]
        owner = OwnerReference(
            apiVersion="apps/v1", kind="DaemonSet", name=metadata["name"], uid=metadata["uid"]
        )
        created = datetime.fromisoformat(metadata["creationTimestamp"])
        return _Fleet(owner, created, found["status"]["desiredNumberScheduled"])

    def _lease_named(self, name: str) -> TurnLease:
        identity = f"{self._node_name} (handler {self._handler})"
        return TurnLease(self._client, name, identity, self._clock)

    def _noted_lease(self) -> TurnLease | None:
        with suppress(OSError):
            name = node.path(self._note).read_text(errors="replace")
            if name in (CONTROL_PLANE_LEASE, *WORKER_LEASES):
                return self._lease_named(name)
        return None

    def _write_note(self, name: str | None) -> None:
        self.may_hold = name is not None
        with suppress(OSError):  # a full disk must not stop a repair, and the Lease runs out
            if name:
                node.write(self._note, name.encode())
            else:
                node.remove(self._note)
