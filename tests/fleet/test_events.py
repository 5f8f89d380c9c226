import json

import pytest

from ociwrap.fleet import events
from ociwrap.fleet.events import Events
from tests.support import specs

AUDIT = 'mode = "audit"\n'


class Server:
    """A stand-in for the API server, with a clock that the test moves."""

    def __init__(self):
        self.now, self.written = 100, []
        self.events = Events("node", lambda: self.now)

    def after(self, seconds):
        self.now += seconds
        before = len(self.written)
        while self.events.write_next(lambda event, _: self.written.append(event)):
            pass
        return self.written[before:]


@pytest.fixture
def server():
    return Server()


def limited(megabytes):
    return specs.with_resources(specs.pod(), memory={"limit": megabytes << 20})


@pytest.mark.parametrize(
    ("spec", "policy", "reasons"),
    [
        (limited(64), 'ceilings.memory = "32m"', ["LimitLowered"]),
        (limited(64), AUDIT + 'ceilings.memory = "32m"', ["WouldBeChanged"]),
        (specs.pod(), "ceilings.pids-limit = 9\nforce.env.A = 1", []),
        (specs.pod("privileged-container"), AUDIT, ["WouldBeRefused"]),
        (specs.pod("privileged-container"), "gates.privileged = true", ["DeviceRemoved"]),
        (specs.pod("privileged-container", "kube-system"), "", []),
        (specs.pod("hostpid-sandbox"), AUDIT + 'ceilings.memory = "32m"', ["WouldBeRefused"]),
        (specs.plain(), 'ceilings.memory = "32m"', []),
    ],
)
def test_what_authors_are_told(server, line_of, spec, policy, reasons):
    server.events.add(line_of(spec, policy), ["kube-*"])
    written = server.after(60)
    assert [event["reason"] for event in written] == reasons
    assert all(
        len(event["message"]) <= 1024 and "to allow: " in event["message"] for event in written
    )


def test_no_value_of_a_variable_is_told(server, line_of):
    spec = specs.pod()
    spec["process"]["env"].append("NVIDIA_VISIBLE_DEVICES=GPU-5ec4e7")
    server.events.add(line_of(spec), [])
    [event] = server.after(60)
    assert event["reason"] == "GPURequestIgnored" and "5ec4e7" not in json.dumps(event)
    assert "ignored a request" in event["message"] and "unprivileged" not in event["message"]


@pytest.fixture
def line(line_of):
    return line_of(limited(64), 'ceilings.memory = "32m"')


def test_repeats_are_merged_and_only_news_is_told_soon(server, line):
    for _ in range(3):
        server.events.add(line, [])
    [first] = server.after(5)
    server.events.add(line, [])
    assert first["count"] == 3 and server.after(60) == []
    server.events.add(line | {"container": "other"}, [])
    [second] = server.after(5)
    assert second["metadata"] == first["metadata"] and "container other" in second["message"]
    server.events.add(line, [])
    assert [event["count"] for event in server.after(600)] == [6]


def test_one_namespaces_flood_is_limited_and_starves_no_other(server, line):
    for number in range(3 * events.MOST_EVENTS):
        server.events.add(line | {"pod_uid": str(number)}, [])
    assert len(server.after(5)) == events.WRITES_A_MINUTE
    server.events.add(line | {"namespace": "quiet"}, [])
    assert server.after(30) == []
    assert server.after(31)[0]["metadata"]["namespace"] == "quiet"
    total = sum(len(server.after(61)) for _ in range(100))
    assert 0 < total < events.MOST_EVENTS


def test_a_failed_write_is_tried_again_and_an_old_line_is_not_told(server, line):
    server.events.add(line, [])
    server.events.add(line | {"pod_uid": "old", "time": "2020-01-01T00:00:00.000Z"}, [])
    server.now += 5
    with pytest.raises(ZeroDivisionError):
        server.events.write_next(lambda *_: 1 / 0)
    assert [event["involvedObject"]["uid"] for event in server.after(0)] == [line["pod_uid"]]
