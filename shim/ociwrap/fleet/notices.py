"""What a pod's author is told of an audit line."""

from collections.abc import Iterator
from typing import Literal

from ociwrap.base.errors import printable, shorten, summarise
from ociwrap.base.globs import matches_any
from ociwrap.base.types import Json
from ociwrap.decision.findings import to_allow
from ociwrap.state.audit_reading import findings_of, reason_of

# An Event's reason. These never change.
Reason = Literal[
    "DeviceRemoved", "GPURequestIgnored", "LimitLowered", "WouldBeRefused", "WouldBeChanged"
]
_ADVICE: dict[Reason, str] = {
    "DeviceRemoved": "Request it in resources.limits, or ask the cluster's operator to allow it.",
    "GPURequestIgnored": (
        "Request GPUs in resources.limits, as nvidia.com/gpu. "
        "If the container needs none, set NVIDIA_VISIBLE_DEVICES=void."
    ),
    "LimitLowered": "Set a limit within that, or ask the cluster's operator to raise the ceiling.",
    "WouldBeRefused": (
        "Change the pod before the policy is enforced, or ask the cluster's operator to allow it."
    ),
    "WouldBeChanged": (
        "That will happen once the policy is enforced, unless the cluster's operator allows it."
    ),
}
# An author cannot set a limit on pids, and a mask hides only what was never asked for.
_TAKEN_AWAY: dict[str, Reason] = {
    "devices.node": "DeviceRemoved",
    "devices.rule": "DeviceRemoved",
    "devices.bind": "DeviceRemoved",
    "devices.mount": "DeviceRemoved",
    "ceilings.memory": "LimitLowered",
    "ceilings.cpus": "LimitLowered",
}
_SHOWN = 3
_LONGEST_TEXT = 260  # so that a message stays within the 1,024 characters that kubectl expects


def notices(line: Json, exempt: list[str]) -> Iterator[tuple[Reason, str]]:
    """Yield a reason and a text for each finding that the author would not otherwise see."""
    # The kubelet tells of a refusal. An exempt namespace will never be held to the policy.
    if line["verdict"] != "admit" or not (line["namespace"] and line["pod"]):
        return
    would_be_refused = any(finding["audited"] == "violation" for _, finding in findings_of(line))
    for kind, finding in findings_of(line):
        reason = _reason_for(kind, finding, line["sandbox"])
        if finding["audited"] and matches_any(exempt, line["namespace"]):
            continue
        if reason and not (reason == "WouldBeChanged" and would_be_refused):
            who = "the pod" if line["sandbox"] else f"container {line['container']}"
            text = f"{who}: {reason_of(finding)} [{finding['rule']}]"
            # Where the message is withheld, the remedy may repeat a variable too.
            if finding["remedy"] and finding["message"] and reason != "GPURequestIgnored":
                advised = f"{text} {to_allow(finding['remedy'], bool(finding.get('as_root')))}"
                # A remedy is never cut off from its mark.
                text = advised if len(printable(advised)) <= _LONGEST_TEXT else text
            yield reason, shorten(printable(text), _LONGEST_TEXT)


def _reason_for(kind: str, finding: Json, is_sandbox: bool) -> Reason | None:
    if finding["audited"] == "violation":
        return "WouldBeRefused"
    if is_sandbox:  # it runs nothing of the author's
        return None
    if finding["rule"] == "nvidia.request-ignored":
        return "GPURequestIgnored"
    reason = _TAKEN_AWAY.get(finding["rule"]) if finding["remedy"] else None
    if finding["audited"]:
        return reason and "WouldBeChanged"
    return reason if kind == "edit" else None


def message_of(reason: Reason, texts: list[str]) -> str:
    return f"{summarise(texts, _SHOWN, '; ')}. {_ADVICE[reason]}"
