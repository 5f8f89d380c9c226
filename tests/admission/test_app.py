"""The server's bounds, and how it learns a namespace's labels from a stand-in API server."""

import asyncio
import json

import httpx2
import pytest

from ociwrap.admission import app, metrics
from tests.support.admission import enforcing, pod

BY_LABEL = '[[rule]]\nname = "a"\nmatch.namespace-labels.tier = "gold"\ngates.host-pid = true'


def review_of(made, namespace="team"):
    request = {"uid": "1", "namespace": namespace, "object": made, "oldObject": None}
    return json.dumps({"request": request}).encode()


def call(server, content=b"", method="POST", path="/review"):
    async def send():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(server)) as client:
            return await client.request(method, f"http://webhook{path}", content=content)

    return asyncio.run(send())


def counted(answer):
    return metrics.REGISTRY.get_sample_value("ociwrap_admission_reviews_total", {"answer": answer})


@pytest.fixture
def server():
    return app.App(enforcing(), lambda: True)


def test_a_review_is_answered_and_counted(server):
    before = counted("deny")
    answer = call(server, review_of(pod(hostPID=True))).json()
    assert (answer["kind"], answer["response"]["allowed"]) == ("AdmissionReview", False)
    assert "patch" not in answer["response"] and counted("deny") == before + 1


def test_it_is_alive_before_it_is_ready():
    server = app.App(enforcing(), lambda: False)
    probes = [call(server, method="GET", path=path) for path in ("/alive", "/ready", "/other")]
    assert [one.status_code for one in probes] == [200, 503, 404]
    assert call(server, review_of(pod())).status_code == 503


async def never_ending():
    yield b"{"
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (lambda: b"", 400),
        (lambda: b"\xff", 400),
        (lambda: b'{"request": {"uid": "1", "namespace": "a", "object": ' + b"[" * 100_000, 400),
        (lambda: review_of(pod(), "../secrets"), 400),
        (lambda: b" " * (app.LARGEST_REQUEST + 1), 413),
        (never_ending, 408),
    ],
)
def test_a_bad_request_fails_alone(server, monkeypatch, content, status):
    if content is never_ending:
        monkeypatch.setattr(app, "WAITING_SECONDS", 0.5)
    before = counted("failed")
    assert call(server, content()).status_code == status and counted("failed") == before + 1
    assert call(server, review_of(pod())).json()["response"] == {"uid": "1", "allowed": True}


@pytest.mark.parametrize("made", [None, 5, [], {}, {"kind": "Pod", "spec": 5}, pod(hostPID="yes")])
def test_an_object_that_makes_no_sense_is_left_to_the_api_server(server, made):
    assert call(server, review_of(made)).json()["response"]["allowed"]


def test_judging_is_cut_short(server, monkeypatch):
    def spin(*_):
        while True:
            pass

    monkeypatch.setattr(app, "review", spin)
    monkeypatch.setattr(app, "CPU_SECONDS", 0.2)
    response = call(server, review_of(pod())).json()["response"]
    assert response["allowed"] and "too long" in response["warnings"][0]


class Namespaces:
    def __init__(self, policy):
        self.labels, self.status, self.asked = {}, 200, []
        session = httpx2.Client(transport=httpx2.MockTransport(self.answer), base_url="http://api")
        self.server = app.App(enforcing(policy, session), lambda: True)

    def answer(self, request):
        self.asked.append(request.url.path)
        return httpx2.Response(self.status, json={"metadata": {"labels": self.labels}})

    def admits(self):
        return call(self.server, review_of(pod(hostPID=True))).json()["response"]["allowed"]


def test_a_denial_never_rests_on_old_labels():
    api = Namespaces(BY_LABEL)
    assert not api.admits()
    api.labels = {"tier": "gold"}
    assert api.admits() and api.asked == ["/api/v1/namespaces/team"] * 2


def test_without_the_labels_it_fails_open():
    api = Namespaces(BY_LABEL)
    api.status = 500
    assert call(api.server, review_of(pod(hostPID=True))).status_code == 503


def test_a_policy_with_no_such_rule_asks_for_none():
    api = Namespaces("")
    assert not api.admits() and api.asked == []


def test_it_stands_down_while_it_cannot_watch_the_cluster():
    away = httpx2.MockTransport(lambda _: httpx2.Response(503))
    known = enforcing(session=httpx2.Client(transport=away, base_url="http://api"))
    assert known.is_complete
    with pytest.raises(httpx2.HTTPError):
        known.watches("kube-system")["watch the policies"]()
    assert not known.is_complete
