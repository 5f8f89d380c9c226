"""Reading in pages, and each way in which the server can say no."""

from collections import Counter

import pytest

from ociwrap.base.errors import Failure
from tests.support.cluster_objects import node
from tests.support.stand_in_api import Answer, failure

NAMES = [f"node-{number:04}" for number in range(1200)]


@pytest.fixture
def large(api, install):
    install(*map(node, NAMES))
    return api


def at_request(api, number, answer):
    api.interfere = lambda _: answer if len(api.requests) == number else None


def tokens(api):
    return [one.query.get("continue") for one in api.requests if one.plural == "nodes"]


def test_a_request_for_each_page_and_none_for_each_node(large, status):
    found = status()
    assert [one["name"] for one in found["nodes"]] == NAMES and found["all_enforce"]
    asked = Counter((one.plural, one.namespace, one.query["limit"]) for one in large.requests)
    assert asked == {
        ("nodes", "", "500"): 3,
        ("daemonsets", "", "500"): 1,
        ("pods", "kube-system", "500"): 3,
    }


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (failure(410, **{"continue": "0500"}), [None, "500", "0500", "1000"]),
        (failure(410), [None, "500", None, "500", "1000"]),
        (Answer(429, b"", (("Retry-After", "0"),)), [None, "500", "500", "1000"]),
        (failure(401), [None, "500", "500", "1000"]),
    ],
)
def test_an_interrupted_list_gives_each_node_once(large, status, answer, expected):
    at_request(large, 2, answer)
    assert [one["name"] for one in status()["nodes"]] == NAMES
    assert tokens(large) == expected


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (failure(401), "does not take the kubeconfig's credentials; log in again"),
        (failure(403, "not for you"), "the right to list nodes is missing: not for you; docs/"),
        (failure(410, "too old"), "cannot list nodes: 410 too old"),
        (Answer(429, b"", (("Retry-After", "0"),)), "429 Too Many Requests"),
        (Answer(502, b"<html>\xff"), "502 Bad Gateway"),
        (Answer(200, b"<html>"), "gave no list of nodes"),
        (Answer(200, b'{"metadata": {}}'), "gave no list of nodes"),
        (Answer(200, b"x", (("Content-Encoding", "gzip"),)), "cannot ask https://127.0.0.1"),
    ],
)
def test_a_server_that_keeps_saying_no(api, status, answer, message):
    api.interfere = lambda _: answer
    with pytest.raises(Failure, match=message):
        status()


def test_a_failure_halfway_prints_no_part_of_the_cluster(large, status, capsys):
    at_request(large, 4, failure(403))
    with pytest.raises(Failure, match=r"the right to list daemonsets\.apps is missing"):
        status()
    assert capsys.readouterr().out == ""
