"""Keeps in memory what the API server has of one kind of object: it lists, and then watches.

Only the fields of the given shape are decoded, so a large cluster's objects cost little.
"""

import random
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import httpx2
import msgspec

_PAGE = 500
_WATCH_SECONDS = 600  # at least. Each takes up to twice that, so that they do not end together
_SPARE_SECONDS = 30


class _Named(Protocol):
    @property
    def name(self) -> str: ...


class _Object(Protocol):
    @property
    def metadata(self) -> _Named: ...


_Item = TypeVar("_Item", bound=_Object)


class _Position(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    token: str = msgspec.field(name="continue", default="")


class _Positioned(msgspec.Struct):
    metadata: _Position


class _Page(_Positioned):
    items: list[msgspec.Raw] | None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Mirror(Generic[_Item]):
    def __init__(
        self,
        session: httpx2.Client,
        path: str,
        shape: type[_Item],
        on_change: Callable[[dict[str, _Item]], None],
        **selectors: str,
    ) -> None:
        """`on_change` gets all objects by name, first after the list. It may keep what it gets."""
        self._session, self._path, self._selectors = session, path, selectors
        self._decode = msgspec.json.Decoder(shape).decode
        self._on_change = on_change
        self._objects: dict[str, _Item] = {}
        self._version = ""

    def follow(self) -> None:
        """Watch for some minutes. Call it again and again. Raises httpx2.HTTPError."""
        # After a failure it lists anew: etcd may have been restored, and its versions have fallen.
        version, self._version = self._version, ""
        self._version = self._watch(version or self._list())

    def _list(self) -> str:
        objects: dict[str, _Item] = {}
        token = ""
        while True:
            query = {"limit": str(_PAGE), "continue": token, **self._selectors}
            answer = self._session.get(self._path, params=query).raise_for_status()
            page = msgspec.json.decode(answer.content, type=_Page)
            objects |= {one.metadata.name: one for one in map(self._decode, page.items or ())}
            if not (token := page.metadata.token):
                self._objects = objects
                self._on_change(objects)
                return page.metadata.resource_version

    def _watch(self, version: str) -> str:
        """Return the version to go on from, which is empty if the server no longer has it."""
        seconds = random.randint(_WATCH_SECONDS, 2 * _WATCH_SECONDS)
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        query |= {"timeoutSeconds": str(seconds), **self._selectors}
        timeout = httpx2.Timeout(_SPARE_SECONDS, read=seconds + _SPARE_SECONDS)
        with self._session.stream("GET", self._path, params=query, timeout=timeout) as answer:
            rest = b""
            # iter_lines would also split at U+0085, which JSON leaves as it is.
            for chunk in answer.raise_for_status().iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    event = msgspec.json.decode(line, type=_Event)
                    if event.type == "ERROR":
                        return ""
                    if event.type != "BOOKMARK":
                        self._take(event.type, self._decode(event.object))
                    position = msgspec.json.decode(event.object, type=_Positioned)
                    version = position.metadata.resource_version
        return version

    def _take(self, kind: str, item: _Item) -> None:
        name = item.metadata.name
        if kind == "DELETED":
            self._objects = {key: one for key, one in self._objects.items() if key != name}
        elif self._objects.get(name) != item:
            self._objects = self._objects | {name: item}
        else:
            return
        self._on_change(self._objects)
