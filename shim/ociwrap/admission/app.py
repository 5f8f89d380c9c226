"""The ASGI application: it reads an AdmissionReview within bounds, and answers it.

Any answer but 200 makes the API server admit the object, and count that the webhook failed.
"""

import asyncio
import signal
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, NoReturn

import httpx2
import msgspec

from ociwrap.admission import metrics
from ociwrap.admission.answer import Answer
from ociwrap.admission.knowledge import Knowledge
from ociwrap.admission.objects import Request, Review
from ociwrap.admission.review import Change, NeedsLabels, review
from ociwrap.base.errors import complain
from ociwrap.base.files import MIB
from ociwrap.base.yaml_tree import tree_of
from ociwrap.manifests.fields import Field

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Any], Awaitable[None]]

LARGEST_REQUEST = 4 * MIB  # etcd stores 1.5 MiB, and an update has the object twice
_MOST_BUFFERED = 32 * MIB  # of all requests that are being read
WAITING_SECONDS = 5.0  # for a request to arrive, and for a namespace's labels
CPU_SECONDS = 1.0  # for judging it


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class _TooSlow(BaseException):
    """No handler within the judge may take this for a fault of its own."""


class App:
    def __init__(self, knowledge: Knowledge, is_ready: Callable[[], bool]) -> None:
        self._knowledge, self._is_ready = knowledge, is_ready
        self._buffered = 0

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        status, kind = HTTPStatus.OK, b"application/json"
        try:
            body = await self._route(scope["method"], scope["path"], receive)
        except _Refused as refusal:
            status, kind, body = refusal.status, b"text/plain", f"ociwrap: {refusal}\n".encode()
        headers = [(b"content-type", kind), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _route(self, method: str, path: str, receive: Receive) -> bytes:
        if (method, path) not in (("GET", "/alive"), ("GET", "/ready"), ("POST", "/review")):
            raise _Refused(HTTPStatus.NOT_FOUND, "post an AdmissionReview to /review")
        if path != "/alive" and not self._is_ready():
            raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, "not ready yet; see the pod's log")
        if method == "GET":
            return b"{}"
        try:
            with metrics.SECONDS.time():
                return await self._answer(await self._read(receive))
        except _Refused:
            metrics.REVIEWS.labels("failed").inc()
            raise

    async def _read(self, receive: Receive) -> Request:
        body, has_more = bytearray(), True
        try:
            async with asyncio.timeout(WAITING_SECONDS):
                while has_more:
                    message = await receive()
                    chunk, has_more = message.get("body", b""), message.get("more_body", False)
                    body += chunk
                    self._buffered += len(chunk)
                    if len(body) > LARGEST_REQUEST or self._buffered > _MOST_BUFFERED:
                        raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too large to judge")
            return msgspec.json.decode(body, type=Review).request
        except TimeoutError:
            raise _Refused(HTTPStatus.REQUEST_TIMEOUT, "the request came too slowly") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise _Refused(HTTPStatus.BAD_REQUEST, f"not an AdmissionReview: {error}") from None
        finally:
            self._buffered -= len(body)

    async def _answer(self, request: Request) -> bytes:
        labels = self._knowledge.recent_labels(request.namespace)
        try:
            answer = self._review(request, labels)
            if answer.denials and labels is not None:  # the same apply may have just set a label
                raise NeedsLabels
        except NeedsLabels:
            answer = self._review(request, await self._labels_now(request.namespace))
        kind = "deny" if answer.denials else "warn" if answer.warnings else "allow"
        metrics.REVIEWS.labels(kind).inc()
        envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return msgspec.json.encode({**envelope, "response": answer.as_response(request.uid)})

    async def _labels_now(self, namespace: str) -> dict[str, str]:
        try:
            return await asyncio.to_thread(
                self._knowledge.ask_for_labels, namespace, WAITING_SECONDS
            )
        except httpx2.HTTPError as error:
            cause = f"cannot read the labels of {namespace}: {error}".partition("\n")[0]
            raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, cause) from None

    def _review(self, request: Request, labels: dict[str, str] | None) -> Answer:
        try:
            with _time_limit():
                new, old = _field_of(request.object), _field_of(request.old_object)
                change = Change(request.namespace, new, old or None)
                return review(change, self._knowledge.cluster, labels)
        except _TooSlow:
            return Answer(warnings=["not judged: that would take too long; the node will judge it"])
        except RecursionError:
            return Answer(warnings=["not judged: it is nested too deeply; the node will judge it"])
        except NeedsLabels:
            raise
        except Exception as error:
            complain(f"cannot review {request.uid}: {traceback.format_exc()}")
            raise _Refused(HTTPStatus.INTERNAL_SERVER_ERROR, type(error).__name__) from None


def _field_of(text: msgspec.Raw) -> Field:
    value = msgspec.json.decode(text or b"null")
    if isinstance(value, dict):  # these two are most of an object, and nothing in them is judged
        value.pop("status", None)
        if isinstance(value.get("metadata"), dict):
            value["metadata"].pop("managedFields", None)
    return Field(tree_of(value))


@contextmanager
def _time_limit() -> Iterator[None]:
    """Judging never waits, so only a signal can end it. It holds up all other requests."""

    def stop(*_: object) -> NoReturn:
        raise _TooSlow

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
