"""Which running pods the agent counts and names."""

from dataclasses import replace

import pytest
from prometheus_client import REGISTRY

from ociwrap.fleet import metrics
from ociwrap.fleet.node_report import PodFinding
from ociwrap.fleet.observed import Census
from tests.support.situations import container, plan_for


@pytest.mark.parametrize(
    ("pod", "recorded", "is_counted"),
    [
        (container("team/a"), [], True),
        (container("team/a", "ociwrap"), [], True),
        (container("team/a"), ["by-hand"], True),
        (container("team/a", created=0), [], True),
        (container("team/a"), ["h0"], False),
        (container("team/a", created=0), ["from-before-the-list"], False),
        (container("team/a", "runsc"), [], False),
        (container("kube-public/a"), [], False),
    ],
)
def test_containers_that_were_not_judged(pod, recorded, is_counted):
    status = plan_for(census=Census({pod: recorded})).status
    assert (status.state, status.unjudged) == ("enforcing", 1 if is_counted else 0)
    assert ("not judged: 1 (team/a); delete" in status.message) == is_counted


def test_the_agents_own_pod_is_not_counted():
    pods = {container("own/ociwrap-abcde"): [], container("team/ociwrap-abcde"): []}
    assert "1 (team/" in plan_for(census=Census(pods), namespace="own").status.message


def test_the_message_the_metric_and_the_report_count_the_same_pods():
    old, risky, other = container("a/old"), container("b/risky"), container("c/other", "runsc")
    sidecars = [replace(one, id="sidecar") for one in (old, risky)]
    running = {old: [], sidecars[0]: [], risky: ["h0"], sidecars[1]: ["h0"], other: []}
    refused = {old: ["x"], risky: ["y"], sidecars[1]: ["x", "y"], other: ["z"]}
    status = plan_for(census=Census(running, refused=refused)).status
    assert status.pods == (
        PodFinding("a", "old", True, ("x",)),
        PodFinding("b", "risky", False, ("x", "y")),
    )
    assert "not judged: 1 (a/old)" in status.message
    assert "would refuse: 2 (a/old, b/risky)" in status.message
    metrics.show(status)
    counts = [
        REGISTRY.get_sample_value("ociwrap_pods_against_policy", {"reason": reason})
        for reason in ("unjudged", "refused")
    ]
    assert counts == [1, 2] and REGISTRY.get_sample_value("ociwrap_unjudged_containers") == 2


def test_pods_that_could_not_be_checked_are_not_called_clean():
    assert (
        "could not be checked: hung"
        in plan_for(census=Census(survey_failure="hung")).status.message
    )
