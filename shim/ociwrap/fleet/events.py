"""Warning Events on pods: one for each pod and reason, and only so many writes a minute."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import cast

from lightkube import ApiError, Client
from lightkube.resources.core_v1 import Event
from lightkube.types import PatchType

from ociwrap.base.errors import complain
from ociwrap.base.lean import digest
from ociwrap.base.types import Json
from ociwrap.fleet import metrics
from ociwrap.fleet.notices import Reason, message_of, notices

WRITES_A_MINUTE = 30
MOST_EVENTS = 1000
_MOST_TEXTS = 20
_GATHER_SECONDS = 3  # a pod's containers start one after another
_REPEAT_SECONDS = 600
_LIFE_SECONDS = 3600  # the API server's default for an Event
_NOT_FOUND, _CONFLICT = 404, 409
_PASSING = (401, 408, 429)


@dataclass
class _Merged:
    pod: Json
    reason: Reason
    first: str
    last: str = ""
    count: int = 0
    texts: list[str] = field(default_factory=list)
    due: float | None = None  # None while the server has it all
    written: float | None = None

    def as_event(self, node: str) -> Json:
        mark = digest(f"{self.pod['uid']} {self.reason}".encode())
        name = f"{self.pod['name'][:200].rstrip('.-')}.{mark}"
        return {
            "metadata": {"name": name, "namespace": self.pod["namespace"]},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **self.pod},
            "type": "Warning",
            "reason": self.reason,
            "message": message_of(self.reason, self.texts),
            "count": self.count,
            "firstTimestamp": self.first,
            "lastTimestamp": self.last,
            "source": {"component": "ociwrap", "host": node},
            "reportingComponent": "ociwrap",
            "reportingInstance": node,
        }


class Events:
    def __init__(self, node: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._node, self._clock = node, clock
        self._merged: dict[tuple[str, Reason], _Merged] = {}  # the least recently seen first
        self._writes: deque[tuple[float, str]] = deque(maxlen=WRITES_A_MINUTE)
        self._lock = threading.Lock()

    def add(self, line: Json, exempt: list[str]) -> None:
        is_recent = datetime.fromisoformat(line["time"]).timestamp() > time.time() - _LIFE_SECONDS
        texts: dict[Reason, list[str]] = {}
        for reason, text in notices(line, exempt) if is_recent and line.get("pod_uid") else ():
            texts.setdefault(reason, []).append(text)
        with self._lock:
            for reason in texts:
                self._merge(line, reason, texts[reason])

    def _merge(self, line: Json, reason: Reason, texts: list[str]) -> None:
        key, second = (line["pod_uid"], reason), line["time"][:19] + "Z"
        pod = {"namespace": line["namespace"], "name": line["pod"], "uid": line["pod_uid"]}
        self._merged[key] = merged = self._merged.pop(key, None) or _Merged(pod, reason, second)
        known, merged.texts = merged.texts, [*dict.fromkeys(merged.texts + texts)][:_MOST_TEXTS]
        merged.count, merged.last = merged.count + 1, second
        due = self._clock() + _GATHER_SECONDS
        if known == merged.texts and merged.written is not None:
            due = max(due, merged.written + _REPEAT_SECONDS)
        merged.due = min(due, merged.due or due)
        if len(self._merged) > MOST_EVENTS:
            told = (name for name, one in self._merged.items() if one.written is not None)
            dropped = self._merged.pop(next(told, next(iter(self._merged))))
            if dropped.written is None:
                metrics.DROPPED_EVENTS.inc()

    def write_next(self, write: Callable[[Json, bool], None]) -> bool:
        """Write one Event, if one is due and the rate allows it. Namespaces take turns."""
        now = self._clock()
        if len(self._writes) == WRITES_A_MINUTE and now < self._writes[0][0] + 60:
            return False
        served = {namespace: when for when, namespace in self._writes}
        with self._lock:
            due = [one for one in self._merged.values() if one.due is not None and one.due <= now]
            if not due:
                return False
            merged = min(due, key=lambda one: (served.get(one.pod["namespace"], 0), one.due))
            event, was_due, merged.due = merged.as_event(self._node), merged.due, None
        self._writes.append((now, merged.pod["namespace"]))
        try:
            write(event, merged.written is None)
        except Exception:
            merged.due = was_due
            raise
        merged.written = now
        return True


def write_event(client: Client, event: Json, is_new: bool) -> None:
    """An earlier agent may have made a new one, and an old one may have expired."""
    name, namespace = event["metadata"]["name"], event["metadata"]["namespace"]
    news = {key: event[key] for key in ("message", "count", "lastTimestamp")}

    def create() -> None:
        client.create(cast(Event, Event.from_dict(event)))

    def patch() -> None:
        client.patch(Event, name, news, namespace=namespace, patch_type=PatchType.MERGE)

    first, second, expected = (create, patch, _CONFLICT) if is_new else (patch, create, _NOT_FOUND)
    try:
        try:
            first()
        except ApiError as error:
            if error.status.code != expected:
                raise
            second()
    except ApiError as error:
        if error.response.is_server_error or error.status.code in _PASSING:
            raise
        complain(f"cannot write the Event {namespace}/{name}: {error}")  # nor could it later
        metrics.DROPPED_EVENTS.inc()
