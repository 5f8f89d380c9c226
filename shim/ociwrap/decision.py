"""What the steps find, for `create` to act on and `spec --check` to show."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.devices import Devices
    from ociwrap.host import Unreadable
    from ociwrap.policy.keys import Settings
    from ociwrap.policy.select import Subject
    from ociwrap.spec.access import Json


class Finding:
    """`path` points into the input. `remedy` is the policy line that would allow what was denied.

    `audited` marks a warning that only audit mode kept from being an "edit" or a "violation".
    """

    __slots__ = ("audited", "message", "path", "remedy", "rule")

    def __init__(
        self, rule: str, path: str, message: str, remedy: str = "", audited: str = ""
    ) -> None:
        self.rule = rule
        self.path = path
        self.message = message
        self.remedy = remedy
        self.audited = audited

    def as_json(self) -> Json:
        return {
            "rule": self.rule,
            "path": self.path,
            "message": self.message,
            "remedy": self.remedy or None,
        }


class Decision:
    def __init__(
        self, spec: Json, policy: str, settings: Settings, subject: Subject, advisory: bool
    ) -> None:
        self.spec = spec
        self.policy = policy
        self.settings = settings
        self.subject = subject
        self.advisory = advisory
        self.matched_rules: list[str] = []
        self.edits: list[Finding] = []
        self.violations: list[Finding] = []
        self.warnings: list[Finding] = []
        # What earlier steps gave the container, which the device filter must leave in place.
        self.grants: list[Devices] = []
        self._input_mounts = list(spec.get("mounts") or ())
        self._mount_indexes = {id(mount): i for i, mount in enumerate(self._input_mounts)}

    def edit(self, rule: str, path: str, message: str, remedy: str = "") -> None:
        """A removal has a remedy, and is logged as a warning. An addition has none."""
        self.edits.append(Finding(rule, path, message, remedy))

    def refuse(self, rule: str, path: str, message: str, remedy: str = "") -> None:
        self.violations.append(Finding(rule, path, message, remedy))

    def warn(self, rule: str, path: str, message: str, remedy: str = "") -> None:
        self.warnings.append(Finding(rule, path, message, remedy))

    def cannot_judge(self, path: str, error: Unreadable) -> None:
        findings = self.warnings if self.advisory else self.violations
        if not any((found.rule, found.path) == ("host.unreadable", path) for found in findings):
            findings.append(Finding("host.unreadable", path, f"not judged: {error}"))

    def is_from_input(self, mount: Json) -> bool:
        return id(mount) in self._mount_indexes

    def mount_path(self, mount: Json) -> str:
        """Where the input had this mount, however many have been added or removed since."""
        return (
            f"mounts[{self._mount_indexes[id(mount)]}]" if self.is_from_input(mount) else "mounts"
        )
