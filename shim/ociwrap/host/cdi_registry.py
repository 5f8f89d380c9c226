"""The CDI files of this host, and which of them defines a name."""

from __future__ import annotations

from ociwrap.base import files
from ociwrap.base.errors import shorten, summarise
from ociwrap.base.lean import digest, join_path
from ociwrap.oci import request_hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from ociwrap.host.host import Host
    from ociwrap.oci.cdi_types import CdiDocument
    from ociwrap.policy.settings import Settings

_DELIMITERS = b" \t\r\n\"',}"
_LARGEST_FILE = 8 * files.MIB


class Unresolvable(Exception):
    def __init__(
        self, rule_id: Literal["cdi.conflict", "cdi.bad-file", "cdi.unknown-device"], message: str
    ) -> None:
        super().__init__(message)
        self.rule_id = rule_id


class CdiFile:
    """One CDI file. If it is bad, `fault` says why and `document` is empty."""

    def __init__(self, host: Host, path: str, directory: str) -> None:
        self._host = host
        self.path = path
        self.directory = directory
        self.document: CdiDocument = {}
        self.fault = ""
        self._data: bytes | None = None
        try:
            self._data = host.read_file(path, _LARGEST_FILE)
        except OSError as error:
            self.fault = f"cannot be read: {error.strerror}"

    @property
    def is_own(self) -> bool:
        return request_hook.PATH.encode() in (self._data or b"")

    def device_names(self) -> list[str]:
        self.load()
        return [device["name"] for device in self.document.get("devices", ())]

    def may_define(self, kind: str) -> bool:
        """Test whether the text mentions a kind, so that an unrelated file is never parsed."""
        text = (self._data or b"").replace(b"\\/", b"/").replace(b"\0", b"")
        around = text.split(kind.encode(errors="replace"))
        return any(
            before[-1:] in _DELIMITERS and after[:1] in _DELIMITERS
            for before, after in zip(around, around[1:])  # noqa: B905, RUF007
        )

    def load(self) -> None:
        if self._data is not None and not (self.document or self.fault):
            name, key = ("cdi", self.path), digest(self._data)
            self.document, self.fault = self._host.cached(name, key, self._parse)

    def _parse(self) -> tuple[CdiDocument, str]:
        from ociwrap.host.cdi_document import BadFile, parse

        try:
            return parse(self._data or b"", self.path.endswith(".json")), ""
        except BadFile as fault:
            return {}, str(fault)

    def hook_programs(self) -> list[str]:
        edits = [self.document.get("containerEdits", {})]
        edits += [device["containerEdits"] for device in self.document.get("devices", ())]
        return [hook["path"] for one in edits for hook in one.get("hooks", ())]

    def index_of(self, name: str) -> int | None:
        names = self.device_names()
        return names.index(name) if name in names else None


class Registry:
    def __init__(self, host: Host, directories: list[str]) -> None:
        self._directories = directories
        # The lowest priority first. /var/run/cdi and /run/cdi are one directory.
        self.files = [
            CdiFile(host, join_path(directory, name), directory)
            for directory in {host.real_path(d): d for d in directories}.values()
            for name in host.list_directory(directory)
            if name.endswith((".json", ".yaml"))
        ]

    def of_kind(self, kind: str) -> list[CdiFile]:
        """List the files of a kind, and the bad files that may have been meant for it.

        Those from `cdi generate` are left out. They are for engines, and only lead back to ociwrap.
        """
        related = [file for file in self.files if file.may_define(kind) and not file.is_own]
        for file in related:
            file.load()
        return [file for file in related if file.document.get("kind", kind) == kind]

    def resolve(self, qualified: str) -> tuple[CdiFile, int]:
        """Find the file that defines a device, and the device's index in it."""
        kind, _, name = qualified.partition("=")
        related = self.of_kind(kind)
        found = [(file, index) for file in related if (index := file.index_of(name)) is not None]
        for (one, _), (other, _) in zip(found, found[1:]):  # noqa: B905, RUF007
            if one.directory == other.directory:
                message = f"{qualified} is defined by both {one.path} and {other.path}; remove one"
                raise Unresolvable("cdi.conflict", message)
        if found:
            return found[-1]
        if faults := [f"{file.path}: {file.fault}" for file in related if file.fault]:
            message = f"{shorten(qualified)} cannot be resolved: {summarise(faults, 3, '; ')}"
            raise Unresolvable("cdi.bad-file", message)
        raise Unresolvable("cdi.unknown-device", self._describe_absence(qualified, related))

    def _describe_absence(self, qualified: str, related: list[CdiFile]) -> str:
        for file in self.files:
            file.load()
        known = [
            f"{file.document['kind']}={name}"
            for file in related or self.files
            for name in file.device_names()
        ]
        skipped = [f"{file.path}: {file.fault}" for file in self.files if file.fault]
        return (
            f'"{shorten(qualified)}" is in no *.json or *.yaml of {", ".join(self._directories)}, '
            f"which define {summarise(known, 16) or 'no device'}"
            + (f" (skipped {summarise(skipped, 2, '; ')})" if skipped else "")
        )


def cdi_registry(host: Host, settings: Settings) -> Registry:
    return host.once(Registry, lambda: Registry(host, settings["cdi.spec-dirs"]))
