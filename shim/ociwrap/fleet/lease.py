"""One of the Leases that stand for turns. It exists only while an agent holds it."""

from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from math import ceil

from lightkube import ApiError, Client
from lightkube.models.coordination_v1 import LeaseSpec
from lightkube.models.meta_v1 import ObjectMeta, OwnerReference
from lightkube.resources.coordination_v1 import Lease


class TurnLease:
    """Clocks differ, so no time in the Lease is read. What counts is how long it stays the same."""

    def __init__(self, client: Client, name: str, identity: str, clock: Callable[[], float]):
        self.name = name
        self._client, self._identity, self._clock = client, identity, clock
        self._found: Lease | None = None
        self._changed = self._changed_hands = clock()

    @property
    def holder(self) -> str | None:
        return self._spec.holderIdentity

    @property
    def holder_seconds(self) -> float:
        return self._clock() - self._changed_hands

    @property
    def is_ours(self) -> bool:
        return self.holder == self._identity

    @property
    def is_free(self) -> bool:
        is_abandoned = self._clock() - self._changed > (self._spec.leaseDurationSeconds or 0)
        return not self.holder or is_abandoned

    def read(self) -> None:
        try:
            self._see(self._client.get(Lease, self.name))
        except ApiError as error:
            if error.status.code != HTTPStatus.NOT_FOUND:
                raise
            self._see(None)

    def forget(self) -> None:
        """While the API server is away no holder can renew, so that time does not count."""
        self._see(None)

    def take(self, owner: OwnerReference, seconds: float) -> None:
        """Take it, unless it has changed since it was read. It is deleted with its owner."""
        metadata = ObjectMeta(name=self.name, ownerReferences=[owner])
        if self._found and self._found.metadata:
            metadata.resourceVersion = self._found.metadata.resourceVersion
        spec = LeaseSpec(holderIdentity=self._identity, leaseDurationSeconds=ceil(seconds))
        self._write(metadata, spec)

    def renew(self) -> None:
        if self._found:
            self._write(self._found.metadata, self._spec)

    def delete(self) -> None:
        """Only just after `renew`, so that it cannot have become another's."""
        self._client.delete(Lease, self.name)
        self._see(None)

    @property
    def _spec(self) -> LeaseSpec:
        return self._found.spec if self._found and self._found.spec else LeaseSpec()

    def _write(self, metadata: ObjectMeta | None, spec: LeaseSpec) -> None:
        renewed = LeaseSpec(
            holderIdentity=spec.holderIdentity,
            leaseDurationSeconds=spec.leaseDurationSeconds,
            renewTime=_micro_time(),
        )
        try:
            # This also creates one. Unlike a POST, RBAC can hold it to certain names.
            self._see(self._client.replace(Lease(metadata=metadata, spec=renewed)))
        except ApiError as error:
            if error.status.code not in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
                raise
            self.read()
            # A write with no version is invalid if another agent has made the Lease meanwhile.
            if error.status.code != HTTPStatus.CONFLICT and not self.holder:
                raise

    def _see(self, found: Lease | None) -> None:
        holder, has_changed = self.holder, found != self._found
        self._found = found
        if has_changed:
            self._changed = self._clock()
        if self.holder != holder:
            self._changed_hands = self._clock()


def _micro_time() -> datetime:
    """The API server wants six digits, which a time on the full second would be written without."""
    now = datetime.now(UTC)
    return now.replace(microsecond=now.microsecond or 1)
