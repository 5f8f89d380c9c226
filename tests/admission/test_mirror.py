"""A list and a watch, against a stand-in for the API server."""

import json

import httpx2
import pytest

from ociwrap.admission.mirror import Mirror
from ociwrap.admission.objects import Object


def named(name, version="1", **labels):
    return {"metadata": {"name": name, "resourceVersion": version, "labels": labels}}


def page(*items, token=""):
    metadata = {"resourceVersion": "5", "continue": token}
    return httpx2.Response(200, json={"metadata": metadata, "items": items})


def events(*pairs):
    lines = (json.dumps({"type": kind, "object": one}, ensure_ascii=False) for kind, one in pairs)
    data = "".join(f"{line}\n" for line in lines).encode()
    return httpx2.Response(200, content=(data[at : at + 7] for at in range(0, len(data), 7)))


def mirror_of(*answers):
    remaining, asked, seen = list(answers), [], []

    def answer(request):
        query = request.url.params
        asked.append(
            f"watch {query['resourceVersion']}" if "watch" in query else f"list {query['continue']}"
        )
        return remaining.pop(0)

    def see(objects):
        seen.append({name: one.metadata.labels for name, one in objects.items()})

    session = httpx2.Client(transport=httpx2.MockTransport(answer), base_url="http://api")
    return Mirror(session, "/things", Object, see), asked, seen


def test_it_tells_of_each_change_to_what_is_read_and_goes_on_from_a_bookmark():
    changes = events(
        ("MODIFIED", named("a", "6")),
        ("MODIFIED", named("a", "7", x="\x85")),
        ("DELETED", named("b", "8")),
        ("BOOKMARK", {"metadata": {"resourceVersion": "9"}}),
    )
    mirror, asked, seen = mirror_of(
        page(named("a"), token="t"), page(named("b")), changes, events()
    )
    mirror.follow()
    mirror.follow()
    assert asked == ["list ", "list t", "watch 5", "watch 9"]
    assert seen == [{"a": {}, "b": {}}, {"a": {"x": "\x85"}, "b": {}}, {"a": {"x": "\x85"}}]


def test_it_lists_anew_once_its_version_has_expired_or_a_request_has_failed():
    expired, failed = events(("ERROR", {"code": 410})), httpx2.Response(503)
    mirror, asked, seen = mirror_of(
        page(named("a")), expired, page(), failed, page(named("b")), events()
    )
    mirror.follow()
    with pytest.raises(httpx2.HTTPError):
        mirror.follow()
    mirror.follow()
    assert asked == ["list ", "watch 5"] * 3 and seen == [{"a": {}}, {}, {"b": {}}]
