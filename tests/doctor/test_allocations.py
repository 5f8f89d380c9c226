"""How `doctor` judges the kubelet's checkpoint. integration/ compares it with a real kubelet."""

import pytest

from ociwrap.base.errors import Failure
from ociwrap.doctor.allocations import check_allocations
from ociwrap.doctor.pod_resources import HeldDevice
from tests.support import kubelet, specs

KNOWN = HeldDevice("a/known", "main", "nvidia.com/gpu", "slice-0")
OTHER = KNOWN._replace(pod="a/other", id="slice-1")
WHOLE = kubelet.checkpoint(kubelet.entry(specs.pod(), kubelet.by_variable("0")))


@pytest.mark.parametrize(
    ("text", "answers", "status", "words"),
    [
        (WHOLE, [{KNOWN}, {KNOWN}], "ok", "lists 1 device"),
        (WHOLE, [set(), set()], "ok", "lists 0 devices"),  # its pod has ended
        (WHOLE, [{KNOWN, OTHER}, {KNOWN}], "ok", "lists 1 device"),
        (WHOLE, [{KNOWN, OTHER}] * 2, "error", "has allocated to a/other"),
        (WHOLE, [], "ok", "could not be compared, as it is silent"),
        (None, [], "error", "is missing"),
        (WHOLE.replace("AllocResp", "Answer"), [], "error", "is not understood"),
    ],
)
def test_the_checkpoint_beside_the_api(stand_in_host, text, answers, status, words):
    left = iter(answers)

    def ask():
        if not answers:
            raise Failure("it is silent")
        return next(left)

    host = stand_in_host(files={kubelet.CHECKPOINT: text} if text else {})
    found = check_allocations(host, ask)
    assert found.status == status and words in found.message
