"""What the webhook says of an object, in the words that kubectl shows."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ociwrap.base.errors import printable, shorten
from ociwrap.base.types import Json
from ociwrap.decision.findings import Finding, to_allow

# The API server cuts every warning short once they have 4096 characters together.
_MOST_LINES, _LONGEST_LINE = 8, 500


class Point(NamedTuple):
    path: str
    rule_id: str
    words: str

    @classmethod
    def of(cls, finding: Finding) -> "Point":
        words = finding.message.removeprefix("audit mode, would refuse: ")
        remedy = finding.remedy
        if remedy and finding.rule_id.startswith("ceilings.") and remedy.value == "unlimited":
            words += ", since it has no limit; set one"
        elif remedy:
            words += f" {to_allow(str(remedy), remedy.as_root)}"
        return cls(finding.path, finding.rule_id, words)

    def __str__(self) -> str:
        return f"{self.path}: {self.rule_id}: {self.words}"


@dataclass
class Answer:
    denials: list[Point] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, lead: str, points: list[Point]) -> None:
        self.warnings += [f"{lead}: {point}".removeprefix(": ") for point in _distinct(points)]

    def as_response(self, uid: str) -> Json:
        response: Json = {"uid": uid, "allowed": not self.denials}
        if self.denials:
            lines = _fitted([str(point) for point in _distinct(self.denials)])
            message = "\n  ".join(["the node's policy would refuse it:", *lines])
            response["status"] = {"code": 403, "reason": "Forbidden", "message": message}
        elif self.warnings:  # beside a denial they would only hide it
            response["warnings"] = [f"ociwrap: {line}" for line in _fitted(self.warnings)]
        return response


def _distinct(points: list[Point]) -> list[Point]:
    """One field can cause many findings of a kind, as `privileged` does. The first says enough."""
    first: dict[tuple[str, str], Point] = {}
    for point in points:
        first.setdefault((point.path, point.rule_id), point)
    return list(first.values())


def _fitted(lines: list[str]) -> list[str]:
    lines = list(dict.fromkeys(lines))
    if len(lines) > _MOST_LINES:
        hidden = len(lines) - _MOST_LINES + 1
        lines[_MOST_LINES - 1 :] = [f"and {hidden} more; ociwrap spec --check lists them"]
    return [shorten(printable(line), _LONGEST_LINE) for line in lines]
