from dataclasses import replace
from types import SimpleNamespace

import httpx2
import pytest
from lightkube.resources.core_v1 import Node

from ociwrap.fleet import api
from ociwrap.fleet.node_report import NodeReport, PodFinding, read_report
from ociwrap.fleet.options import Options
from ociwrap.fleet.reporter import Reporter, condition_patch, metadata_patch
from ociwrap.fleet.status import Status

OPTIONS = Options("ociwrap", "/opt/ociwrap", taint="example.com/starting")
THEIRS, OURS = (
    {"key": "gpu", "effect": "NoSchedule"},
    {"key": OPTIONS.taint, "effect": "NoSchedule"},
)


def node_with(*taints, **labels):
    return {
        "metadata": {"resourceVersion": "7", "labels": labels},
        "spec": {"taints": list(taints)},
    }


@pytest.mark.parametrize(
    ("status", "is_ready", "taints"),
    [
        (Status("enforcing", "", "ab"), True, [THEIRS]),
        (Status("auditing", "", "ab"), True, [THEIRS]),
        (Status("no-agent", "", "ab"), True, [THEIRS]),
        (Status("no-handler", ""), False, [THEIRS, OURS]),
        (Status("restarting", "", keeps_class=True), True, [THEIRS, OURS]),
        (Status("switched-off", "", keeps_class=True), True, [THEIRS]),
        (Status("bypassed", ""), False, [THEIRS, OURS]),
        (None, False, [THEIRS]),
    ],
)
@pytest.mark.parametrize("before", [[THEIRS], [THEIRS, OURS]])
def test_a_node_is_patched_once(status, is_ready, taints, before):
    patch = metadata_patch(node_with(*before, **{"ociwrap/ociwrap.status": "off"}), status, OPTIONS)
    labels = {key: value for key, value in patch["metadata"]["labels"].items() if value}
    assert ("ociwrap/ociwrap" in labels) == is_ready
    assert patch.get("spec", {"taints": before})["taints"] == taints
    assert ("resourceVersion" in patch["metadata"]) == (before != taints)
    assert metadata_patch(node_with(*taints, **labels), status, OPTIONS) == {}


@pytest.mark.parametrize("taints", [[THEIRS], [THEIRS, OURS]])
def test_a_node_that_waits_for_its_first_restart_keeps_its_taints_as_they_are(taints):
    waiting = Status("no-handler", "", adds_taint=False)
    assert "spec" not in metadata_patch(node_with(*taints), waiting, OPTIONS)


def test_a_condition_changes_only_with_the_status():
    status = Status("no-handler", "gone\x1b[2J")
    node = condition_patch({}, status, "ociwrap")
    [condition] = node["status"]["conditions"]
    assert (condition["status"], condition["reason"]) == ("False", "NoHandler")
    assert "\x1b" not in condition["message"] and condition_patch(node, status, "ociwrap") == {}
    [later] = condition_patch(node, Status("restarting", ""), "ociwrap")["status"]["conditions"]
    assert "lastTransitionTime" in condition and "lastTransitionTime" not in later


def test_the_report_keeps_its_pods_while_they_are_not_known():
    def written(status, old=None):
        node = node_with()
        node["metadata"]["annotations"] = {"ociwrap/ociwrap.report": old} if old else {}
        changes = metadata_patch(node, status, OPTIONS).get("metadata", {})
        return changes.get("annotations", {}).get("ociwrap/ociwrap.report", "unchanged")

    pods = (PodFinding("team", "a", True, ("gates.host-pid",)),)
    status = Status("enforcing", "", pods=pods, release="r1", is_default=True)
    text = written(status)
    assert read_report(text) == NodeReport("r1", True, None, pods)
    assert written(status, text) == written(Status("no-agent", ""), text) == "unchanged"
    assert read_report(written(replace(status, pods=None, release="r2"), text)).pods == pods
    assert read_report(written(replace(status, survey_failure="hung"), text)).pods is None
    assert written(None, text) is None


def test_a_node_whose_version_has_fallen_is_still_repaired():
    def sight(version, *taints):
        labels = {"ociwrap/ociwrap": "ready", "ociwrap/ociwrap.status": "enforcing"}
        node = node_with(*taints, **labels)
        node["metadata"]["resourceVersion"] = version
        return Node.from_dict(node)

    def patch(kind, name, change, **_):
        patches.append(change)
        return sight("4")

    patches, events = [], [("MODIFIED", sight("900")), ("ADDED", sight("3", OURS))]
    stand_in = SimpleNamespace(watch=lambda *_, **__: events, patch=patch)
    reporter = Reporter(stand_in, "node", OPTIONS)
    reporter._watch()
    reporter._patch(Status("enforcing", ""))
    assert patches[0] == {"metadata": {"resourceVersion": "3"}, "spec": {"taints": []}}


def test_a_watch_is_never_resumed_from_a_version_that_may_be_gone(monkeypatch):
    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", lambda _, request: request.url)
    url = "https://api.invalid/nodes?watch=true&resourceVersion=900"
    sent = api._Transport().handle_request(httpx2.Request("GET", url))
    assert dict(sent.params) == {"watch": "true", "resourceVersion": "0"}
