import pytest

from ociwrap.fleet.options import Options
from ociwrap.fleet.reporter import condition_patch, metadata_patch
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


def test_a_condition_changes_only_with_the_status():
    status = Status("no-handler", "gone\x1b[2J")
    node = condition_patch({}, status, "ociwrap")
    [condition] = node["status"]["conditions"]
    assert (condition["status"], condition["reason"]) == ("False", "NoHandler")
    assert "\x1b" not in condition["message"] and condition_patch(node, status, "ociwrap") == {}
    [later] = condition_patch(node, Status("restarting", ""), "ociwrap")["status"]["conditions"]
    assert "lastTransitionTime" in condition and "lastTransitionTime" not in later
