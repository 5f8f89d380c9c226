"""One call about one container: what was asked, what was found, and what is to be done."""

from __future__ import annotations

from ociwrap.decision.findings import Finding, Findings
from ociwrap.host.host import Unreadable
from ociwrap.oci.access import deep_copy, items, namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any, TypeVar

    from ociwrap.base.types import Json
    from ociwrap.decision.findings import Remedy
    from ociwrap.decision.manifest import Manifest
    from ociwrap.decision.types import CarriedEdits, Outline, OwnHook, RuleId, Verb
    from ociwrap.host.host import Host
    from ociwrap.host.loader import LoaderPlan
    from ociwrap.linux.devices import Devices
    from ociwrap.oci.reader import UnknownField
    from ociwrap.oci.subject import Subject
    from ociwrap.oci.types import Hook, Mount, Spec
    from ociwrap.policy.select import Selection

    _Helper = TypeVar("_Helper")
    # The words that follow "cannot" if it fails, and the function, which raises OSError.
    Work = tuple[str, Callable[[], None]]


class Question:
    """What was asked. No step changes it."""

    def __init__(
        self,
        verb: Verb,
        subject: Subject,
        selection: Selection,
        *,
        is_advisory: bool = False,
        unknown_fields: Sequence[UnknownField] = (),
        outline: Outline | None = None,
        runtime: str = "",
        command: str = "",
        manifest: Manifest | None = None,
    ) -> None:
        self.verb = verb
        self.command = command  # "create", "run" or "restore", if a runtime is about to be called
        self.subject = subject
        self.selection = selection
        self.is_advisory = is_advisory  # as under `spec --check`: an unreadable fact only warns
        self.manifest = manifest
        self.unknown_fields = unknown_fields
        # For a container that exists, from its record.
        self.outline: Outline = outline or {}
        self.runtime = runtime
        # Under `device add`, the name that was given and the devices that it stands for.
        self.addition: tuple[str, list[Devices]] | None = None


class Effect:
    """A change to the host or the image, which is made only once the container is admitted."""

    def __init__(self, edit: Finding, work: Work | None, is_needed: bool) -> None:
        self.edit = edit
        self.work = work  # None when another effect does this one's work too
        self.is_needed = is_needed  # if it is not, its failure only warns


class Request:
    """Devices that a container asks for, by GPU id or CDI name, and where in the spec it asks."""

    def __init__(self, ids: list[str], path: str) -> None:
        self.ids = list(dict.fromkeys(ids))
        self.path = path


class Plan:
    """What is to be done beyond editing the spec, and what earlier steps leave for later ones."""

    def __init__(self) -> None:
        self.effects: list[Effect] = []
        self.request: Request | None = None  # the devices to provide
        # A pod's requests for GPUs, by mounts and by the variable, if its allocation must decide.
        self.unproven: tuple[Request | None, Request | None] = None, None
        self.grants: list[Devices] = []  # those provided, which the device filter leaves in place
        self.host_nodes: dict[str, str] = {}  # the host's device node for each, by its numbers
        self.carried: CarriedEdits = {}
        self.loader: LoaderPlan | None = None
        self.replaced_hooks: list[Hook] = []  # the bundle's hooks that will be removed, not run
        self.own_hooks: dict[OwnHook, Json] = {}  # the options of each that was injected
        # Mounts that are admitted only because they are read-only, or have masks.
        self.guarded_mounts: list[Mount] = []
        # Binds of the system that are admitted only because they are read-only.
        self.kept_read_only: list[Mount] = []
        # Binds whose source or destination could be swapped before the runtime mounts them.
        self.checked_mounts: list[Mount] = []
        self.denied_at_start: list[Devices] = []  # those that the runtime allows by itself
        self.finished_at_start: list[str] = []  # the tasks of launcher/finish.c
        # Judges the namespace's quota again. It is called under a lock, so it does nothing slow.
        self.recount: Callable[[], None] | None = None


class Case:
    """All that a step gets. It edits `spec` in place, and reports through the methods below."""

    def __init__(self, asked: Question, spec: Spec, host: Host) -> None:
        self.asked = asked
        self.found = Findings()
        self.plan = Plan()
        self.spec = spec
        self.host = host
        self.subject = asked.subject
        self.manifest = asked.manifest
        self.settings = asked.selection.settings
        self.is_enforcing = self.settings["mode"] == "enforce"
        # Each mount is kept with its index, so that no other object can take over its id.
        self._input_mounts = {id(m): (index, m) for index, m in enumerate(items(spec, "mounts"))}
        self._helpers: dict[object, Any] = {}

    def trial(self) -> Case:
        """Make the same case on a copy of the spec, to see what enforcing would do."""
        trial = Case(self.asked, deep_copy(self.spec), self.host)
        trial.is_enforcing = True
        return trial

    def shared(self, make: Callable[[Case], _Helper]) -> _Helper:
        """Return the helper that several steps share. The first step that asks for it makes it."""
        if make not in self._helpers:
            self._helpers[make] = make(self)
        return self._helpers[make]  # type: ignore[no-any-return]

    def edit(self, rule_id: RuleId, path: str, message: str, remedy: Remedy | None = None) -> None:
        """Report a change to the spec. A removal has a remedy, and an addition has none."""
        self.found.edits.append(Finding(rule_id, path, message, remedy))

    def refuse(
        self, rule_id: RuleId, path: str, message: str, remedy: Remedy | None = None
    ) -> None:
        self.found.violations.append(Finding(rule_id, path, message, remedy))

    def warn(self, rule_id: RuleId, path: str, message: str, remedy: Remedy | None = None) -> None:
        self.found.warnings.append(Finding(rule_id, path, message, remedy))

    def effect(
        self,
        rule_id: RuleId,
        path: str,
        message: str,
        work: Work | None,
        is_needed: bool = True,
    ) -> None:
        """Plan a change to the host or the image, and report it as an edit. A repeat is dropped."""
        if not any(effect.edit.message == message for effect in self.plan.effects):
            self.edit(rule_id, path, message)
            self.plan.effects.append(Effect(self.found.edits[-1], work, is_needed))

    def cannot_judge(self, path: str, error: Unreadable) -> None:
        """Refuse for a fact that cannot be read, or only warn if the question is advisory."""
        if self.manifest and path in self.manifest.needed_sources:
            return  # that point says it better
        rule_id: RuleId = "manifest.not-judged" if self.manifest else "host.unreadable"
        findings = self.found.warnings if self.asked.is_advisory else self.found.violations
        if not any((found.rule_id, found.path) == (rule_id, path) for found in findings):
            findings.append(Finding(rule_id, path, f"not judged: {error}"))

    def needs_sources(self) -> None:
        """Say that a step depends on what the binds' sources are and hold."""
        if self.manifest:
            paths = map(self.mount_path, items(self.spec, "mounts"))
            self.manifest.needed_sources |= self.manifest.host_paths.intersection(paths)

    def reading(self, path: str) -> _Reading:
        """Open a block that ends in `cannot_judge` if a fact of the host cannot be read."""
        return _Reading(self, path)

    @property
    def changes_spec(self) -> bool:
        on_host = [effect.edit for effect in self.plan.effects]
        return any(edit not in on_host for edit in self.found.edits)

    @property
    def binds_device_nodes(self) -> bool:
        """In a user namespace the runtime makes none, and binds the host's of the same path."""
        if namespace(self.spec, "user"):
            return True
        return self.host.once(Case.is_rootless, self.is_rootless)

    def is_rootless(self) -> bool:
        from ociwrap.host.cgroups import is_rootless

        return is_rootless(self.spec, self.host)

    def is_from_input(self, mount: Mount) -> bool:
        return id(mount) in self._input_mounts

    def mount_path(self, mount: Mount) -> str:
        """Say where the input had this mount, however many have been added or removed since."""
        known = self._input_mounts.get(id(mount))
        return f"mounts[{known[0]}]" if known else "mounts"


class _Reading:
    def __init__(self, case: Case, path: str) -> None:
        self._case, self._path = case, path

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, Unreadable):
            self._case.cannot_judge(self._path, error)
        return isinstance(error, Unreadable)
