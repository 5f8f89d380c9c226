"""What the steps find, for `create` to act on and `spec --check` to show."""

from __future__ import annotations

from ociwrap.policy.select import Subject
from ociwrap.spec.access import deep_copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ociwrap.devices import Devices
    from ociwrap.host import Unreadable
    from ociwrap.image.loader import LoaderPlan
    from ociwrap.policy.keys import Policy, Settings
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

    @property
    def quotes_environment(self) -> bool:
        """Requests for devices are the only variables whose values a message may repeat."""
        return self.path == "process.env" and self.rule.startswith(("nvidia.", "cdi."))

    def as_json(self) -> Json:
        return {
            "rule": self.rule,
            "path": self.path,
            "message": self.message,
            "remedy": self.remedy or None,
        }


class Decision:
    def __init__(
        self, spec: Json, policy: str, policy_hash: str, settings: Settings, subject: Subject
    ) -> None:
        self.spec = spec
        self.policy = policy
        self.policy_hash = policy_hash
        self.settings = settings
        self.subject = subject
        self.verb = "create"
        self.advisory = False
        self.matched_rules: list[str] = []
        self.unknown_fields: list[tuple[str, str, list[str]]] = []
        # For a running container, the outline in the container's record.
        self.made_with: Json = {}
        self.is_enforcing = settings["mode"] == "enforce"
        self.effects: list[tuple[Finding, Callable[[], None] | None, bool]] = []
        # The options of each of ociwrap's own hooks that was injected.
        self.hooks: Json = {}
        self.plan: LoaderPlan | None = None
        # The variables and groups that CDI files added.
        self.carried_to_exec: Json = {}
        # The host's node for each granted device, by its numbers.
        self.host_nodes: dict[str, str] = {}
        self.edits: list[Finding] = []
        self.violations: list[Finding] = []
        self.warnings: list[Finding] = []
        # What earlier steps gave the container, which the device filter must leave in place.
        self.grants: list[Devices] = []
        self._input_mounts = list(spec.get("mounts") or ())
        self._mount_indexes = {id(mount): i for i, mount in enumerate(self._input_mounts)}

    @classmethod
    def blank(cls, policy: Policy) -> Decision:
        """For the audit log, when a call fails before its config is read."""
        return cls({}, policy["name"], policy["hash"], policy["settings"], Subject({}, False, {}))

    def trial(self) -> Decision:
        """The same case on a copy of the spec, to see what enforcing would do."""
        trial = Decision(
            deep_copy(self.spec), self.policy, self.policy_hash, self.settings, self.subject
        )
        trial.verb, trial.advisory, trial.is_enforcing = self.verb, self.advisory, True
        trial.unknown_fields, trial.made_with = self.unknown_fields, self.made_with
        return trial

    @property
    def changes_spec(self) -> bool:
        on_host = [finding for finding, _, _ in self.effects]
        return any(edit not in on_host for edit in self.edits)

    def effect(
        self,
        rule: str,
        path: str,
        message: str,
        action: Callable[[], None] | None,
        is_needed: bool = True,
    ) -> None:
        """An edit of the host or the image, made only once the container is admitted.

        With no action it is part of another effect. If it is not needed, its failure only warns.
        """
        if not any(finding.message == message for finding, _, _ in self.effects):
            self.edit(rule, path, message)
            self.effects.append((self.edits[-1], action, is_needed))

    def loader_plan(self) -> LoaderPlan:
        from ociwrap.image.loader import LoaderPlan

        self.plan = self.plan or LoaderPlan()
        return self.plan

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
