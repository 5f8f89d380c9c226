"""What the steps find, and the policy lines that would allow it."""

from __future__ import annotations

from ociwrap.base.globs import can_be_written, literal
from ociwrap.base.lean import dump_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from ociwrap.base.types import Json
    from ociwrap.decision.types import RuleId
    from ociwrap.policy.settings import KeyName, TableName


AS_ROOT = "ROOT ON THE NODE"


def to_allow(remedy: str, as_root: bool) -> str:
    """Write a remedy as it follows a message on the same line."""
    return f"(to allow: {remedy})" + (f" (that is {AS_ROOT})" if as_root else "")


class Remedy:
    """A key, and the value that would allow what was denied. `reset` takes a list of keys.

    `caution` says what else it would allow, where that is much more and yet not root.
    """

    __slots__ = ("_as_root", "_separator", "caution", "key", "value")

    def __init__(
        self,
        key: KeyName | Literal["reset"],
        value: object,
        separator: str = ", ",
        caution: str = "",
    ) -> None:
        self.key = key
        self.value = value
        self.caution = caution
        self._separator = separator
        self._as_root: bool | None = None

    def mark(self, as_root: bool) -> None:
        """Say what it grants, where the node shows that better than the value alone does."""
        self._as_root = as_root

    @property
    def as_root(self) -> bool:
        """Whether it amounts to root on the node, or to other pods' files."""
        if self._as_root is not None:
            return self._as_root
        from ociwrap.policy.key_risks import RISKS

        risk_of = RISKS.get(self.key)
        items = self.value if isinstance(self.value, list) else [self.value]
        return risk_of is not None and any(risk_of(item) == "root" for item in items)

    @classmethod
    def reset(cls, *keys: KeyName | TableName) -> Remedy:
        return cls("reset", list(keys))

    @classmethod
    def listing(cls, key: KeyName, names: list[str]) -> Remedy | None:
        """Make the remedy that adds exactly these names to a list of globs, if there can be one."""
        return cls(key, list(map(literal, names))) if all(map(can_be_written, names)) else None

    def __str__(self) -> str:
        """Write it as a line of TOML. By hand, since `create` cannot afford tomlkit."""
        if isinstance(self.value, list):
            return f"{self.key} = [{self._separator.join(map(_toml, self.value))}]"
        return f"{self.key} = {_toml(self.value)}"


def _toml(value: object) -> str:
    if not isinstance(value, str) or value.isascii():
        return dump_json(value)
    # JSON writes the later planes as surrogate pairs, which TOML refuses.
    escaped = (f"\\U{ord(c):08x}" if c > "\uffff" else dump_json(c)[1:-1] for c in value)
    return f'"{"".join(escaped)}"'


class Finding:
    """One edit, violation or warning. `path` points into the input.

    `audited` marks a warning that only audit mode kept from being an "edit" or a "violation".
    """

    __slots__ = ("audited", "message", "path", "remedy", "rule_id")

    def __init__(
        self,
        rule_id: RuleId,
        path: str,
        message: str,
        remedy: Remedy | None = None,
        audited: str = "",
    ) -> None:
        self.rule_id = rule_id
        self.path = path
        self.message = message
        self.remedy = remedy
        self.audited = audited

    @property
    def quotes_environment(self) -> bool:
        """Requests for devices are the only variables whose values a message may repeat."""
        # These name GPUs only as the driver or the device plugin does.
        if self.rule_id in ("nvidia.request-ignored", "nvidia.gpu"):
            return False
        return self.path == "process.env" and self.rule_id.startswith(("nvidia.", "cdi."))

    def as_json(self) -> Json:
        return {
            "rule": self.rule_id,
            "path": self.path,
            "message": self.message,
            "remedy": self.remedy and str(self.remedy),
            "as_root": bool(self.remedy and self.remedy.as_root),
        }


class Findings:
    """What was found."""

    def __init__(self) -> None:
        self.violations: list[Finding] = []
        self.edits: list[Finding] = []
        self.warnings: list[Finding] = []

    @property
    def by_kind(self) -> dict[str, list[Finding]]:
        return {"violations": self.violations, "edits": self.edits, "warnings": self.warnings}
