"""The CDI files of this host, and which of them defines a name."""

from __future__ import annotations

from ociwrap import cache, files
from ociwrap.errors import shorten, summarise
from ociwrap.lean import digest, join_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.host import Host
    from ociwrap.spec.access import Json

_DELIMITERS = b" \t\r\n\"',}"
_LARGEST_FILE = 8 * files.MIB


class Unresolvable(Exception):
    def __init__(self, rule: str, message: str) -> None:
        super().__init__(message)
        self.rule = rule


class CdiFile:
    """A bad one has a fault, and an empty document."""

    def __init__(self, path: str, directory: str) -> None:
        self.path = path
        self.directory = directory
        self.document: Json = {}
        self.fault = ""
        self._data: bytes | None = None
        try:
            self._data, _ = files.read_file(path, _LARGEST_FILE)
        except OSError as error:
            self.fault = f"cannot be read: {error.strerror}"

    def may_define(self, kind: str) -> bool:
        """By its text, so that an unrelated file is not even parsed."""
        text = (self._data or b"").replace(b"\\/", b"/").replace(b"\0", b"")
        around = text.split(kind.encode(errors="replace"))
        return any(
            before[-1:] in _DELIMITERS and after[:1] in _DELIMITERS
            for before, after in zip(around, around[1:])  # noqa: B905, RUF007
        )

    def load(self) -> None:
        if self._data is None or self.document or self.fault:
            return
        path = cache.path_for("cdi", self.path)
        key = [digest(self._data), cache.code_stamps(__file__)]
        found = cache.read(path, key)
        if found is None:
            from ociwrap.cdi.document import BadFile, parse

            try:
                found = parse(self._data, self.path.endswith(".json")), ""
            except BadFile as fault:
                found = {}, str(fault)
            cache.write(path, key, found)
        self.document, self.fault = found

    def index_of(self, name: str) -> int | None:
        names = [device["name"] for device in self.document.get("devices", ())]
        return names.index(name) if name in names else None


class Registry:
    def __init__(self, host: Host, directories: list[str]) -> None:
        self._directories = directories
        # The lowest priority first. /var/run/cdi and /run/cdi are one directory.
        self.files = [
            CdiFile(join_path(directory, name), directory)
            for directory in {host.real_path(d): d for d in directories}.values()
            for name in host.list_directory(directory)
            if name.endswith((".json", ".yaml"))
        ]

    def of_kind(self, kind: str) -> list[CdiFile]:
        """With the bad files that may have been meant for it."""
        related = [file for file in self.files if file.may_define(kind)]
        for file in related:
            file.load()
        return [file for file in related if file.document.get("kind", kind) == kind]

    def resolve(self, qualified: str) -> tuple[CdiFile, int]:
        """The file, and the device's place in it."""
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
            f"{file.document['kind']}={device['name']}"
            for file in related or self.files
            for device in file.document.get("devices", ())
        ]
        skipped = [f"{file.path}: {file.fault}" for file in self.files if file.fault]
        return (
            f'"{shorten(qualified)}" is in no *.json or *.yaml of {", ".join(self._directories)}, '
            f"which define {summarise(known, 16) or 'no device'}"
            + (f" (skipped {summarise(skipped, 2, '; ')})" if skipped else "")
        )
