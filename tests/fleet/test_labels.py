"""The real `create` and the agent's real keeper of labels. The API server is a stand-in."""

import json
import os
import shutil
import threading
from dataclasses import replace
from types import SimpleNamespace

import httpx2
import pytest

from ociwrap.doctor.labels import check_labels
from ociwrap.fleet.labels import LabelKeeper
from ociwrap.fleet.wanted import Timers
from ociwrap.host.namespace_labels import read_stored
from ociwrap.state.processes import process_identity
from tests.support import specs
from tests.support.programs import copy_installation
from tests.support.server import serving
from tests.support.situations import OPTIONS, WANTED
from tests.support.wrapper import recorded, refusal

GOLD = """
[[rule]]
name = "gold"
match.namespace-labels = { tier = "gold" }
force.env.TIER = "gold"
"""
UNKNOWN = "[namespace.unknown]"
REMADE = "may be those of an earlier namespace of that name"


class Node:
    def __init__(self, wrapper):
        self.wrapper, self.prefix = wrapper, wrapper.directory / "p"
        self.namespaces = {"team-a": {"tier": "gold"}}
        self.trouble = None  # what the stand-in does in place of answering
        self.requests, self.keepers, self._made = [], [], 0
        self.store = self.prefix / "agents/policy/namespaces.d"
        wrapper.program = copy_installation(self.prefix / "releases/a")
        wrapper.set_policy(GOLD)

    def start_agent(self, handler="ociwrap", **timers):
        options = replace(OPTIONS, prefix=str(self.prefix), handler=handler)
        wanted = replace(WANTED, options=options, timers=Timers(**{"reread_labels": 0, **timers}))
        transport = httpx2.MockTransport(self._answer)
        session = httpx2.Client(transport=transport, base_url="https://api.invalid")
        self.keepers.append(LabelKeeper(wanted, lambda: session, str(self.wrapper.state)))
        self.keepers[-1].keep_listening()
        return self.keepers[-1]

    def _answer(self, request):
        name = request.url.path.removeprefix("/api/v1/namespaces/")
        self.requests.append(name)
        if self.trouble and (answer := self.trouble()):
            return answer
        if name not in self.namespaces:
            return httpx2.Response(404)
        return httpx2.Response(200, json={"metadata": {"labels": self.namespaces[name]}})

    def create(self, pod, namespace="team-a"):
        spec = specs.pod(namespace=namespace)
        spec["annotations"][specs.CRI + "sandbox-uid"] = pod
        spec["mounts"] = [mount for mount in spec["mounts"] if mount["type"] != "bind"]
        self.wrapper.set_spec(spec)
        self._made += 1
        return self.wrapper.create(f"c{self._made}")

    def tier(self, pod, namespace="team-a"):
        recorded(self.create(pod, namespace))
        env = dict(entry.split("=", 1) for entry in self.wrapper.spec["process"]["env"])
        return env.get("TIER")

    def run_last(self):
        """Leave what crun would for the last container, with this process in its place."""
        pid, started = process_identity(os.getpid()).split()
        status = {"pid": int(pid), "process-start-time": started, "bundle": ""}
        (directory := self.wrapper.root / f"c{self._made}").mkdir(parents=True)
        (directory / "status").write_text(json.dumps(status))
        return directory


@pytest.fixture
def node(wrapper):
    made = Node(wrapper)
    yield made
    for keeper in made.keepers:
        keeper.close()


def raising(error):
    def trouble():
        raise error

    return trouble


def test_each_container_gets_the_labels_of_its_moment(node):
    node.start_agent()
    assert node.tier("a") == "gold"
    node.namespaces["team-a"] = None
    assert node.tier("a") is None


def test_a_waiting_interpreter_keeps_no_labels(node):
    with serving(node.wrapper):
        assert UNKNOWN in refusal(node.create("a"))
        node.start_agent()
        tiers = ["gold", "tin"] * 3
        for tier in tiers:
            node.namespaces["team-a"] = {"tier": tier}
            assert (node.tier("a") or "tin") == tier


def test_only_the_same_pod_is_spared_a_request(node):
    node.start_agent(reread_labels=1000)
    assert (node.tier("a"), node.tier("a"), len(node.requests)) == ("gold", "gold", 1)
    node.namespaces["team-a"] = {}  # as if it were deleted and made again
    assert node.tier("b") is None


def test_without_labels_nothing_is_judged_as_if_there_were_none(node):
    node.wrapper.set_policy(f'force.env.A = "1"\ngates.min-uid = 5\n{GOLD}gates.min-uid = 0')
    said = refusal(node.create("a"))
    assert 'the rule "gold" needs the labels of the namespace team-a, but no agent' in said
    assert UNKNOWN in said and "min-uid" not in said


def test_a_deleted_namespace_is_forgotten(node):
    keeper = node.start_agent()
    assert node.tier("a") == "gold"
    del node.namespaces["team-a"]
    assert "the cluster has no such namespace" in refusal(node.create("a"))
    keeper.close()
    assert UNKNOWN in refusal(node.create("a"))


def test_with_the_api_server_away_the_last_known_hold_even_after_a_boot(node):
    node.start_agent()
    assert node.tier("a") == "gold"
    node.keepers[0].close()
    shutil.rmtree(node.wrapper.state)
    assert node.tier("a") == "gold"
    node.trouble = raising(httpx2.ConnectError("refused"))
    node.start_agent()
    assert (node.tier("a"), node.tier("b")) == ("gold", "gold")
    assert "cannot reach the API server (refused)" in refusal(node.create("c", "team-b"))


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (None, "no agent"),
        (lambda: httpx2.Response(429), "429 Too Many Requests"),
        (lambda: httpx2.Response(403), "403 Forbidden"),
        (lambda: httpx2.Response(200, text="<html>"), "cannot read namespaces"),
        (raising(httpx2.ReadTimeout("slow")), "cannot read namespaces"),
    ],
    ids=["agent-away", "busy", "forbidden", "garbled", "slow"],
)
def test_old_labels_go_only_to_pods_that_are_surely_of_the_same_namespace(node, trouble, cause):
    keeper = node.start_agent()
    assert node.tier("old") == "gold"
    running = node.run_last()
    node.trouble = trouble or keeper.close()
    assert node.tier("beside-it") == "gold"
    shutil.rmtree(running)
    said = refusal(node.create("new"))
    assert cause in said and REMADE in said
    assert node.tier("old") == "gold"


def test_a_late_answer_is_kept_for_the_next_try(node):
    keeper, goes_on = node.start_agent(), threading.Event()
    node.trouble = lambda: goes_on.wait(60) and None
    others = set(threading.enumerate())
    assert "has not learned them within 2 seconds" in refusal(node.create("a"))
    goes_on.set()
    for thread in set(threading.enumerate()) - others:
        thread.join()
    keeper.close()
    assert node.tier("a") == "gold"


@pytest.mark.parametrize(
    ("top", "in_rule", "namespace", "starts"),
    [
        ("", "", "kube-system", True),
        ('mode = "audit"', "", "team-a", True),
        ('mode = "audit"', 'mode = "enforce"', "team-a", False),
        ('mode = "audit"', 'mode = "enforce"', "kube-system", True),
    ],
)
def test_who_starts_on_a_node_with_no_labels(node, top, in_rule, namespace, starts):
    node.wrapper.set_policy(f"{top}\ngates.min-uid = 5\n{GOLD}{in_rule}")
    assert (node.create("a", namespace).returncode == 0) is starts
    [line] = node.wrapper.audit_records
    assert [one["rule"] for one in line["violations"] + line["warnings"]] == ["namespace.unknown"]


def test_nobody_is_asked_about_a_pod_that_no_such_rule_can_match(node):
    node.start_agent()
    node.wrapper.set_policy(f'{GOLD}match.namespace = "other"')
    assert (node.tier("a"), node.requests) == (None, [])


def test_another_handlers_agent_will_do(node):
    node.start_agent().close()
    (node.wrapper.state / "labels/policy").touch()
    other = node.start_agent("ociwrap-other")
    assert node.tier("a") == "gold"
    other.close()
    assert node.tier("a") == "gold"


@pytest.mark.parametrize("kind", ["file", "directory"])
@pytest.mark.parametrize(
    "place",
    ["state/labels", "state/labels/policy", "p/agents/policy/namespaces.d", "{store}/team-a"],
)
def test_what_a_tenant_has_the_kubelet_make_says_nothing_and_is_replaced(node, place, kind):
    path = node.wrapper.directory / place.format(store=node.store)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch() if kind == "file" else (path / "below").mkdir(parents=True)
    assert UNKNOWN in refusal(node.create("a"))
    keeper = node.start_agent()
    assert node.tier("a") == "gold"
    keeper.close()
    assert node.tier("a") == "gold"


def test_a_socket_that_was_removed_is_made_again(node):
    keeper = node.start_agent()
    shutil.rmtree(node.wrapper.state)
    keeper.keep_listening()
    assert node.tier("a") == "gold"


def test_labels_are_kept_only_while_their_namespace_has_a_pod_here(node):
    node.namespaces["team-b"] = {}
    keeper = node.start_agent()
    node.tier("a"), node.tier("b", "team-b")
    keeper.forget_all_but([])
    assert sorted(os.listdir(node.store)) == ["team-a", "team-b"]
    node.start_agent(forget_labels=0).forget_all_but(["team-b"])
    assert os.listdir(node.store) == ["team-b"]


@pytest.mark.parametrize("place", ["p/agents/policy/namespaces.d", "state/labels"])
def test_no_pod_may_bind_the_labels_or_the_socket(node, place):
    node.start_agent()
    node.tier("a")
    node.wrapper.set_spec(specs.with_bind(specs.pod(), node.wrapper.directory / place, "/x"))
    assert "[gates.system-binds]" in refusal(node.wrapper.create("bound"))


def test_a_container_with_no_record_is_not_entered_by_guessed_settings(node):
    runtime = node.wrapper.directory / "runtime"
    runtime.write_text(f"#!/bin/sh\necho '{json.dumps({'bundle': str(node.wrapper.bundle)})}'\n")
    runtime.chmod(0o755)
    node.wrapper.runtime = runtime
    node.wrapper.set_policy(GOLD)
    node.wrapper.set_spec(specs.pod())
    assert UNKNOWN in node.wrapper.as_containerd("exec", "lost", "true").stderr
    node.start_agent()
    assert node.wrapper.as_containerd("exec", "lost", "true").returncode == 0


def test_doctor_says_whether_an_agent_runs(node, load, monkeypatch):
    def found(text):
        return [one.status for one in check_labels([load(text)], SimpleNamespace(user_id=int))]

    monkeypatch.setenv("OCIWRAP_STATE_DIR", str(node.wrapper.state))
    assert (found(""), found(GOLD), found(f'mode = "audit"{GOLD}')) == ([], ["error"], ["warning"])
    node.start_agent()
    assert found(GOLD) == ["ok"]


def test_the_first_format_still_opens(tmp_path):
    path = shutil.copy(specs.DATA / "stored/namespace-1.json", tmp_path)
    os.chmod(path, 0o600)
    stored = read_stored(path)
    assert (stored["labels"]["tier"], len(stored["pods"])) == ("gold", 1)
