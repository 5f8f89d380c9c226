"""Registers ociwrap with containerd, and holds each change to what containerd then reports."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.install.annotations import unforwarded
from ociwrap.install.changes import Changes, read_text
from ociwrap.install.containerd import edits
from ociwrap.install.containerd.edits import PROGRAM, SHIM
from ociwrap.install.containerd.engine import Containerd, bundles_in
from ociwrap.install.containerd.files import DEFAULT, Files, read_files, section_keys, section_of
from ociwrap.install.containerd.plain import Route
from ociwrap.install.containerd.replaced import Earlier, note_beside, read_replaced, write_replaced
from ociwrap.install.dumps import merged, require_same, sparse
from ociwrap.install.handlers import Wanted, change_of_runtime, not_ours
from ociwrap.install.own_files import DropIn
from ociwrap.install.program import is_ociwrap
from ociwrap.install.toml_config import nested, parse, table_at, value_at

_SHIMS = (SHIM, "io.containerd.runc.v1")  # those that take a BinaryName
_DRIVER = "options", "SystemdCgroup"
# Only the built-in handler states this default, and the key's name differs between versions.
_SANDBOXER = "podsandbox"


class Config:
    name = "containerd"

    def __init__(self, engine: Containerd) -> None:
        self.engine, self.path, self.daemon = engine, engine.config, engine.daemon
        self.distribution = engine.distribution
        others = *self.distribution.sources, note_beside(self.path)
        self.texts = read_files(self.path, Changes(), engine.directory)
        self.texts |= {path: read_text(path) for path in others}

    @cached_property
    def files(self) -> Files:
        return self._files_after(Changes())

    def _files_after(self, changes: Changes) -> Files:
        reported = self.engine.reported
        if reported["version"] > 2:
            return Files(read_files(self.path, changes), reported["version"])
        # containerd 1 lists the files that it has read.
        read = {self.path, *(self.engine.directory / name for name in reported["imports"])}
        texts = read_files(self.path, changes, self.engine.directory)
        return Files({file: text for file, text in texts.items() if file in read}, 2)

    @cached_property
    def handlers(self) -> dict[str, Json]:
        return _handlers_in(self.engine.reported)

    @property
    def default_handler(self) -> str:
        return _default_in(self.engine.reported)

    @property
    def own_handlers(self) -> dict[str, str]:
        programs = {name: value_at(handler, PROGRAM) for name, handler in self.handlers.items()}
        return {name: program for name, program in programs.items() if is_ociwrap(program)}

    @property
    def applies_cdi(self) -> bool:
        """It is on by default from containerd 2, and 1.6 has no such setting."""
        version = self.engine.reported["version"]
        stated = value_at(self.engine.reported, (*section_keys(version)[:-1], "enable_cdi"))
        return bool(version > 2 if stated is None else stated)

    @property
    def sandbox_image(self) -> str:
        return self.engine.sandbox_image

    @property
    def restart(self) -> str:
        return self.distribution.restart(self.daemon)

    @property
    def search_path(self) -> str:
        return self.engine.search_path

    @property
    def socket(self) -> Path:
        return self.engine.socket

    @property
    def bundles(self) -> list[Path]:
        return bundles_in(self.engine.state, "k8s.io")

    @cached_property
    def _replaced(self) -> dict[str, Earlier]:
        stored = read_replaced(self.path, Changes())
        return {name: earlier for name, earlier in stored.items() if name in self.own_handlers}

    @property
    def model(self) -> str:
        """Name the handler that pods would get without ociwrap, whose settings ours must have.

        containerd 2 reports a runc of its own beside the others, though nobody has set that up.
        """
        declared = sorted(self.files.declared_handlers, key=lambda name: name != "runc")
        names = [self.default_handler, *declared]
        usable = [n for n in names if table_at(self.handlers, (n,)).get("runtime_type") in _SHIMS]
        theirs = [n for n in usable if n not in self.own_handlers or n in self._replaced]
        return (theirs or usable or ["runc"])[0]

    def uses_systemd(self, name: str) -> bool:
        return bool(value_at(self.handlers, (name, *_DRIVER)))

    def install(self, wanted: Wanted, changes: Changes) -> None:
        self._require_in_use(changes)
        name, route = wanted.name, self.distribution.route(self.files, wanted.name)
        takes_over = name in self.handlers and name not in self.own_handlers
        if takes_over and not wanted.replaces:
            raise not_ours(name, can_replace=True)
        is_replacement = takes_over or name in self._replaced
        model = name if is_replacement else self.model
        handler = self._handler_for(wanted, model)
        earlier = self._replaced.get(model) or Earlier(
            program=value_at(self.handlers, (model, *PROGRAM)) or "",
            pod_annotations=value_at(self.handlers, (model, "pod_annotations")) or [],
        )
        program = earlier["program"] or "runc"
        changes.note(change_of_runtime(wanted, f"the handler {model}", program, self.search_path))
        if takes_over:
            write_replaced(self.path, self._replaced | {name: earlier}, changes)

        as_default = wanted.as_default or (self.default_handler == name and not is_replacement)
        self._write(route, name, handler, as_default, changes)
        if route.lapse:
            changes.note(f"this will not last: {route.lapse}")
        else:
            self._tell_of_generated(
                changes, "; after it has run, check the node with 'ociwrap doctor'"
            )
        changes.note(unforwarded(name, wanted.policy, handler.get("pod_annotations", [])))
        section = {"runtimes": {name: handler}} | ({DEFAULT: name} if as_default else {})
        self._expect(changes, lambda reported: self._require_only(section, reported))

    def _require_in_use(self, changes: Changes) -> None:
        """Fail for a config that no pod would be started by."""
        main, is_missing = parse(self.texts[self.path], self.path), self.texts[self.path] is None
        if main.get("version", 1 if main.get("plugins") else 2) < 2:
            raise Failure(f"{self.path} is of version 1; convert it with 'containerd config dump'")
        if is_missing and (self.distribution.is_bundled or self.distribution.rewrites(self.path)):
            raise Failure(
                f"{self.distribution.name} has not written {self.path} yet; start it once"
            )
        if self.engine.is_cri_disabled:
            raise Failure(f"{self.path} disables the CRI plugin; take it out of disabled_plugins")
        if not self.daemon and (others := self.engine.running_with):
            cause = f"the containerd that runs here reads {others[0]}, and not {self.path}"
            if is_missing:
                raise Failure(f"{cause}, which is missing; correct --config, or create that file")
            changes.note(cause)

    def _handler_for(self, wanted: Wanted, model: str) -> Json:
        """Copy the model, unless the handler exists. Either way it gets the model's driver."""
        handler = dict(self.handlers.get(wanted.name) or self.handlers.get(model, {}))
        if (shim := handler.setdefault("runtime_type", SHIM)) not in _SHIMS:
            cause = f"the handler {model} is of the type {shim}, which runs no OCI runtime"
            raise Failure(f"{cause}; it must be {SHIM}")
        if patterns := [*handler.get("pod_annotations", ()), *wanted.pod_annotations]:
            handler["pod_annotations"] = list(dict.fromkeys(patterns))
        options = {PROGRAM[1]: str(wanted.program), _DRIVER[1]: self.uses_systemd(model)}
        return merged(handler, {"options": options})

    def _write(
        self, route: Route, name: str, handler: Json, as_default: bool, changes: Changes
    ) -> None:
        files, reported = self.files, self.handlers.get(name, {})
        is_as_wanted = reported == sparse(handler) and (
            self.default_handler == name or not as_default
        )
        if route.by_hand and not is_as_wanted:
            cause = f"{route.by_hand} has the handler {name}, and is not TOML"
            raise Failure(f"{cause}; change it there, or take it out, restart and run this again")
        for place in route.own:
            if route.last_import and place.path not in files.texts:
                _clear_unread(place, name, as_default, changes)
            place.add(name, handler, as_default, changes)
        if route.last_import:
            edits.add_import(files, route.last_import, changes)
        for file in route.shared:
            edits.add_handler(file, files, name, handler, reported, changes)
            if as_default:
                edits.set_default(file, files, name, changes)

    def uninstall(self, name: str | None, changes: Changes) -> None:
        if not any("ociwrap" in (text or "") for text in self.texts.values()):
            return  # so containerd need not be there
        files, places = self.files, self.distribution.own_places(self.files)
        whole = {place.path for place in places} - {self.path}
        shared = [f for f in (*self.distribution.templates(), *files.texts) if f not in whole]
        ours = {own for file in shared for own in edits.handlers_of_ours(file, changes)}
        ours |= {own for place in places for own in place.section(changes).get("runtimes", ())}
        ours = {own for own in ours if name in (None, own)}
        stored = read_replaced(self.path, changes)
        given_back = {own: stored.pop(own) for own in ours & stored.keys()}
        for place in places:
            place.remove(ours, changes)
        for file in shared:
            self._remove_from(file, ours - given_back.keys(), given_back, changes)
        write_replaced(self.path, stored, changes)
        self._tell_of_generated(changes)
        self._expect(changes, lambda reported: self._require_gone(ours, reported))

    def _remove_from(
        self, file: Path, names: set[str], given_back: dict[str, Earlier], changes: Changes
    ) -> None:
        listed = section_of(parse(changes.text_of(file), file)).get("runtimes", ())
        remaining = {"runc", *listed, *(self.handlers if self.files.are_merged else ())} - names
        edits.remove_handlers(file, self.files, names, given_back, remaining, changes)

    def lapse_of(self, name: str) -> str | None:
        """Say why a handler of ours, or its being the default, may not last, and the remedy."""
        route, unchanged = self.distribution.route(self.files, name), Changes()
        sections = {place.path: place.section(unchanged) for place in route.own}
        sections |= {file: section_of(parse(read_text(file), file)) for file in route.shared}
        is_default = self.default_handler == name and name not in self._replaced
        for path, section in sections.items():
            if name not in section.get("runtimes", ()) or (is_default and DEFAULT not in section):
                remedy = f"run 'ociwrap install containerd --handler {name}' with its --policy"
                return f"it is not in {path}, and another program may write its file; {remedy}"
        return route.lapse

    def _tell_of_generated(self, changes: Changes, advice: str = "") -> None:
        for file in changes.texts.keys() & self.files.texts.keys():
            if self.distribution.rewrites(file):
                changes.note(f"{self.distribution.name} writes {file}; it is changed to match")
            elif self.files.is_generated(file):
                changes.note(f"another program writes {file}, and it is changed too{advice}")

    def _expect(self, changes: Changes, require: Callable[[Json], None]) -> None:
        """Plan to ask containerd about a changed copy, and then about the written files."""
        if changes.texts:
            planned = self._files_after(changes).texts
            changes.engine = "containerd"
            changes.rehearse = lambda: require(self.engine.dump_copies(planned))
            changes.verify = lambda: require(self.engine.dump(self.path))

    def _require_only(self, section: Json, reported: Json) -> None:
        """Fail unless all that differs from before is this part of the handlers' section."""
        before = self.engine.reported
        expected = merged(before, nested(section_keys(before["version"]), section))
        remedy = f"look for a later file among the imports of {self.path} that sets this"
        require_same("containerd", _comparable(expected), _comparable(reported), remedy)
        if section.get(DEFAULT) not in (None, _default_in(reported)):
            raise Failure(f"the table default_runtime in {self.path} has the last word; remove it")

    def _require_gone(self, names: set[str], reported: Json) -> None:
        handlers, default = _handlers_in(reported), _default_in(reported)
        for name in sorted(names):
            if is_ociwrap(value_at(handlers, (name, *PROGRAM))):
                raise Failure(f"containerd would still have {name}; take it out by hand")
        if default not in handlers and self.default_handler in self.handlers:
            cause = f"containerd would not start, since there would be no handler {default}"
            raise Failure(f"{cause}; set {DEFAULT} to another first")


def _clear_unread(place: DropIn, name: str, as_default: bool, changes: Changes) -> None:
    """Empty a drop-in that has lost its import, or importing it would bring back all it holds."""
    section = place.section(changes)
    stored = section.get("runtimes", {})
    if lost := ", ".join(sorted(stored.keys() - {name})):
        changes.note(f"{place.path} was no longer imported; install {lost} again too")
    if DEFAULT in section and not as_default:
        changes.note(f"{section[DEFAULT]} is no longer the default; for that, use --default")
    place.remove(stored, changes)


def _handlers_in(reported: Json) -> dict[str, Json]:
    return {
        name: {key: value for key, value in sparse(handler).items() if value != _SANDBOXER}
        for name, handler in section_of(reported).get("runtimes", {}).items()
    }


def _default_in(reported: Json) -> str:
    section = section_of(reported)
    is_overridden = value_at(section, ("default_runtime", "runtime_type"))  # in containerd 1
    return "default" if is_overridden else str(section.get(DEFAULT, "runc"))


def _comparable(reported: Json) -> Json:
    """Leave out the imports, and what only the built-in handler states."""
    keys = *section_keys(reported["version"]), "runtimes"
    table = merged(reported, nested(keys, None))
    return merged(table, nested(keys, _handlers_in(reported))) | {"imports": None}
