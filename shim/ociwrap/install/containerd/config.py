"""Registers ociwrap with containerd, and holds each change to what containerd then reports."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.install.annotations import unforwarded
from ociwrap.install.changes import Changes, read_text
from ociwrap.install.containerd import edits
from ociwrap.install.containerd.engine import Containerd, bundles_in
from ociwrap.install.containerd.expected import require_gone, require_only
from ociwrap.install.containerd.files import (
    DEFAULT,
    Files,
    read_files,
    read_table,
)
from ociwrap.install.containerd.handlers import (
    SHIM,
    SHIMS,
    UNTRUSTED,
    default_in,
    handlers_in,
    old_tables_in,
    section_keys_of,
    stated_handlers_in,
)
from ociwrap.install.containerd.plain import Route
from ociwrap.install.containerd.read_only import way_round
from ociwrap.install.containerd.replaced import Earlier, note_beside, read_replaced, write_replaced
from ociwrap.install.containerd.spelling import (
    DRIVER,
    PROGRAM,
    keys_naming_ociwrap,
    read_options,
    spellings,
)
from ociwrap.install.containerd.untrusted import BYPASS, may_isolate_more
from ociwrap.install.dumps import merged, sparse
from ociwrap.install.handlers import Wanted, change_of_runtime, not_ours
from ociwrap.install.own_files import DropIn
from ociwrap.install.program import is_ociwrap
from ociwrap.install.toml_config import table_at, value_at
from ociwrap.policy.types import Policy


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
        return handlers_in(self.engine.reported)

    @property
    def default_handler(self) -> str:
        return default_in(self.engine.reported)

    @property
    def own_handlers(self) -> dict[str, str]:
        return {
            name: handler["options"]["BinaryName"]
            for name, handler in self.handlers.items()
            if handler.get("runtime_type") in SHIMS and is_ociwrap(value_at(handler, PROGRAM))
        }

    @cached_property
    def _meant_as_ours(self) -> set[str]:
        """Name the handlers that name ociwrap, even by a key that another spelling overrides."""
        stated = stated_handlers_in(self.engine.reported)
        return {name for name, handler in stated.items() if keys_naming_ociwrap(handler)}

    def _stated_options(self, name: str) -> Json:
        return table_at(stated_handlers_in(self.engine.reported), (name, "options"))

    @property
    def applies_cdi(self) -> bool:
        """It is on by default from containerd 2, and 1.6 has no such setting."""
        reported = self.engine.reported
        stated = value_at(reported, (*section_keys_of(reported)[:-1], "enable_cdi"))
        return bool(reported["version"] > 2 if stated is None else stated)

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
        return {name: earlier for name, earlier in stored.items() if name in self._meant_as_ours}

    def is_taken_over(self, name: str) -> bool:
        return name in self._replaced

    @property
    def untrusted_follows(self) -> str | None:
        """Name the handler that `untrusted` was taken over along with, if it was not by itself."""
        return self._replaced[UNTRUSTED].get("follows") if UNTRUSTED in self._replaced else None

    @property
    def model(self) -> str:
        """Name the handler that pods would get without ociwrap, whose settings ours must have.

        containerd 2 reports a runc of its own beside the others, though nobody has set that up.
        """
        declared = sorted(self.files.declared_handlers, key=lambda name: name != "runc")
        names = [self.default_handler, *(name for name in declared if name != UNTRUSTED)]
        usable = [n for n in names if table_at(self.handlers, (n,)).get("runtime_type") in SHIMS]
        theirs = [n for n in usable if n not in self._meant_as_ours or n in self._replaced]
        return (theirs or usable or ["runc"])[0]

    def uses_systemd(self, name: str) -> bool:
        return bool(value_at(self.handlers, (name, *DRIVER)))

    def install(self, wanted: Wanted, changes: Changes) -> None:
        self._require_in_use(changes)
        name, route = wanted.name, self.distribution.route(self.files, wanted.name)
        takes_over = name in self.handlers and name not in self._meant_as_ours
        if takes_over and not wanted.replaces:
            raise not_ours(name, can_replace=True)
        self._require_no_old_table(wanted)
        is_replacement = takes_over or name in self._replaced
        model = name if is_replacement else self.model
        handler = self._handler_for(name, model, str(wanted.program), wanted.pod_annotations)
        earlier = self._earlier(model)
        program = earlier["program"] or "runc"
        changes.note(change_of_runtime(wanted, f"the handler {model}", program, self.search_path))
        if wanted.as_default or self.own_handlers.get(name) != str(wanted.program):
            earlier.pop("follows", None)  # the operator has a use of their own for it
        if is_replacement and earlier != self._replaced.get(name):
            write_replaced(self.path, self._replaced | {name: earlier}, changes)

        as_default = wanted.as_default or (self.default_handler == name and not is_replacement)
        for place in route.own:
            if route.last_import and place.path not in self.files.texts:
                _clear_unread(place, name, as_default, read_replaced(self.path, changes), changes)
        self._write(route, name, model, handler, as_default, changes)
        if route.lapse:
            changes.note(f"this will not last: {route.lapse}")
        else:
            self._tell_of_generated(
                changes, "; after it has run, check the node with 'ociwrap doctor'"
            )
        changes.note(route.upgrade_step)
        changes.note(unforwarded(name, wanted.policy, handler.get("pod_annotations", [])))
        handlers = {name: handler}
        if name != UNTRUSTED and (as_default or self.default_handler == name):
            handlers |= self._close_bypass(wanted, handler, changes)
        section = {"runtimes": handlers} | ({DEFAULT: name} if as_default else {})
        self._expect(changes, partial(require_only, section, self.files))

    def _close_bypass(self, default: Wanted, handler: Json, changes: Changes) -> dict[str, Json]:
        """Take `untrusted` over along with the default handler, and return it if that is done."""
        if not self.untrusted_follows:
            if UNTRUSTED not in self.handlers or UNTRUSTED in self.own_handlers:
                return {}
            if remedy := self._remedy_if_untrusted_must_stay(default.policy):
                changes.note(f"{BYPASS}; {remedy}")
                return {}
        program, model = self._earlier(UNTRUSTED)["program"] or "runc", f"the handler {UNTRUSTED}"
        wanted = replace(default, name=UNTRUSTED)
        changes.note(change_of_runtime(wanted, model, program, self.search_path))
        if self.untrusted_follows != default.name:
            cause = "since a pod can choose it with an annotation"
            changes.note(f"{model} is taken over along with {default.name}, {cause}")
        return {UNTRUSTED: self._make_untrusted_follow(default.name, handler, changes)}

    def _make_untrusted_follow(self, name: str, leader: Json, changes: Changes) -> Json:
        """Give it the policy of another handler, and the annotations that the policy may read."""
        program, annotations = leader["options"]["BinaryName"], leader.get("pod_annotations", [])
        handler = self._handler_for(UNTRUSTED, UNTRUSTED, program, annotations)
        earlier = self._earlier(UNTRUSTED)
        earlier["follows"] = name
        write_replaced(self.path, read_replaced(self.path, changes) | {UNTRUSTED: earlier}, changes)
        # Where a handler goes depends on the imports and the default, which may be about to change.
        route = self.distribution.route(self._files_after(changes), UNTRUSTED)
        self._write(route, UNTRUSTED, UNTRUSTED, handler, False, changes)
        return handler

    def _remedy_if_untrusted_must_stay(self, policy: Policy | None) -> str | None:
        """Say what the operator can do, if `untrusted` is not for the default handler to take."""
        refuse = "refuse that annotation at admission"
        take_over = f"run 'ociwrap install containerd --replace --handler {UNTRUSTED}'"
        if self.handlers[UNTRUSTED].get("runtime_type") not in SHIMS:
            return refuse
        if table := old_tables_in(self.engine.reported).get(UNTRUSTED):
            return f"move the table {table} to runtimes.{UNTRUSTED} and install again, or {refuse}"
        if template := self.distribution.route(self.files, UNTRUSTED).by_hand:
            return f"in {template}, give it the BinaryName of the default handler, or {refuse}"
        if UNTRUSTED in self._meant_as_ours:  # but another spelling of BinaryName wins
            return f"{take_over} with its --policy"
        program = self._earlier(UNTRUSTED)["program"] or "runc"
        if may_isolate_more(program, policy, self.search_path):
            return f"{take_over} with a --policy whose runtime is {program}, or {refuse}"
        return None

    @property
    def bypass_by_annotation(self) -> str | None:
        """Say so, with the remedy, if a pod can leave the default handler with no RuntimeClass."""
        if UNTRUSTED not in self.handlers or UNTRUSTED in self.own_handlers:
            return None
        again = f"run 'ociwrap install containerd --handler {self.default_handler}'"
        remedy = self._remedy_if_untrusted_must_stay(None) or f"{again} with its --policy"
        return f"{BYPASS}; {remedy}"

    def _earlier(self, name: str) -> Earlier:
        """Return what a handler has without ociwrap."""
        if name not in self._replaced:
            return Earlier(
                program=value_at(self.handlers, (name, *PROGRAM)) or "",
                pod_annotations=value_at(self.handlers, (name, "pod_annotations")) or [],
            )
        # The note lacks a program that was overlooked under another spelling, and is still there.
        theirs = {
            key: one for key, one in self._stated_options(name).items() if not is_ociwrap(one)
        }
        overlooked = read_options(theirs, not self.files.are_merged).get(PROGRAM[1], "")
        noted = self._replaced[name]
        return noted | {"program": noted["program"] or overlooked}

    def _require_no_old_table(self, wanted: Wanted) -> None:
        old_tables = old_tables_in(self.engine.reported)
        for name in (wanted.name, "default") if wanted.as_default else (wanted.name,):
            if name in old_tables:
                cause = f"the table {old_tables[name]} in {self.path} has the last word"
                raise Failure(f"{cause}; move its settings to a handler under runtimes")

    def _require_in_use(self, changes: Changes) -> None:
        """Fail for a config that no pod would be started by."""
        is_missing = self.texts[self.path] is None
        if self.files.is_of_version_1:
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

    def _handler_for(self, name: str, model: str, program: str, annotations: list[str]) -> Json:
        """Copy the model, unless the handler exists. Either way it gets the model's driver."""
        handler = dict(self.handlers.get(name) or self.handlers.get(model, {}))
        if (shim := handler.setdefault("runtime_type", SHIM)) not in SHIMS:
            cause = f"the handler {model} is of the type {shim}, which runs no OCI runtime"
            raise Failure(f"{cause}; it must be {SHIM}")
        if patterns := [*handler.get("pod_annotations", ()), *annotations]:
            handler["pod_annotations"] = list(dict.fromkeys(patterns))
        options = {PROGRAM[1]: program, DRIVER[1]: self.uses_systemd(model)}
        return merged(handler, {"options": options})

    def _write(
        self, route: Route, name: str, model: str, handler: Json, as_default: bool, changes: Changes
    ) -> None:
        files, reported = self.files, self.handlers.get(name, {})
        is_as_wanted = reported == sparse(handler) and (
            self.default_handler == name or not as_default
        )
        if route.by_hand and not is_as_wanted:
            cause = f"{route.by_hand} has the handler {name}, and is not TOML"
            raise Failure(f"{cause}; change it there, or take it out, restart and run this again")
        if is_as_wanted and route.is_read_only:
            return  # it has come from what those files are made of
        for place in route.own:
            place.add(name, self._in_their_spellings(name, handler), as_default, changes)
        if route.last_import:
            edits.add_import(files, route.last_import, changes)
        for file in route.shared:
            copy = handler
            if model != name:
                copy = self.distribution.with_placeholders(file, model, handler)
            edits.add_handler(file, files, name, copy, reported, changes)
            if as_default:
                edits.set_default(file, files, name, changes)

    def _in_their_spellings(self, name: str, handler: Json) -> Json:
        """Repeat the options that we set. A later file overrides a key only in its exact case."""
        repeated = {
            key: value_at(handler, option)
            for option in (PROGRAM, DRIVER)
            for key in spellings(self.files.option_keys(name), option[1])
        }
        return merged(handler, {"options": repeated})

    def uninstall(self, name: str | None, changes: Changes) -> None:
        if not any("ociwrap" in (text or "") for text in self.texts.values()):
            return  # so containerd need not be there
        names = None if name is None else {name}
        heir = None
        if name and name == self.untrusted_follows:
            heir = self._own_default_without(name)
            names = {name} if heir else {name, UNTRUSTED}
        removed = self._remove(names, changes)
        if heir:
            self._make_untrusted_follow(heir, self.handlers[heir], changes)
        self._tell_of_generated(changes)
        self._expect(changes, partial(require_gone, removed))

    def _own_default_without(self, name: str) -> str | None:
        """Name the handler that is the default once this one is gone, if that is ociwrap's too."""
        others = self.own_handlers.keys() - {name, UNTRUSTED}
        if not others:
            return None
        self._remove({name}, trial := Changes())
        default = default_in(self.engine.dump_copies(self._files_after(trial).texts))
        return default if default in others else None

    def _remove(self, names: set[str] | None, changes: Changes) -> set[str]:
        """Take these handlers out or give them back, or all of ours. Return those that it found."""
        files, places = self.files, self.distribution.own_places(self.files)
        whole = {place.path for place in places} - {self.path}
        shared = [f for f in (*self.distribution.templates(), *files.texts) if f not in whole]
        ours = {own for file in shared for own in edits.handlers_of_ours(file, changes)}
        ours |= {own for place in places for own in place.section(changes).get("runtimes", ())}
        ours = {own for own in ours if names is None or own in names}
        stored = read_replaced(self.path, changes)
        given_back = {own: stored.pop(own) for own in ours & stored.keys()}
        for place in places:
            place.remove(ours, changes)
        for file in shared:
            self._remove_from(file, ours - given_back.keys(), given_back, changes)
        write_replaced(self.path, stored, changes)
        return ours

    def _remove_from(
        self, file: Path, names: set[str], given_back: dict[str, Earlier], changes: Changes
    ) -> None:
        listed = self._section_in(file, changes).get("runtimes", ())
        remaining = {"runc", *listed, *(self.handlers if self.files.are_merged else ())} - names
        edits.remove_handlers(file, self.files, names, given_back, remaining, changes)

    def _section_in(self, file: Path, changes: Changes) -> Json:
        return table_at(read_table(changes.text_of(file), file), self.files.section_keys(file))

    def lapse_of(self, name: str) -> str | None:
        """Say why a handler of ours, or its being the default, may not last, and the remedy."""
        route, unchanged = self.distribution.route(self.files, name), Changes()
        if route.is_read_only:
            return None  # what those files are made of is out of sight
        remedy = f"run 'ociwrap install containerd --handler {name}' with its --policy"
        sections = {place.path: place.section(unchanged) for place in route.own}
        sections |= {file: self._section_in(file, unchanged) for file in route.shared}
        is_default = self.default_handler == name and name not in self._replaced
        for path, section in sections.items():
            if name not in section.get("runtimes", ()) or (is_default and DEFAULT not in section):
                return f"it is not in {path}, and another program may write its file; {remedy}"
        later = read_options(self._stated_options(name), is_containerd_1=False).get(PROGRAM[1])
        if not is_ociwrap(later):
            cause = f"it spells BinaryName in two ways, and containerd 2 runs {later or 'runc'}"
            return f"{cause}; {remedy}"
        return route.lapse or route.upgrade_step

    def _tell_of_generated(self, changes: Changes, advice: str = "") -> None:
        for file in changes.texts.keys() & self.files.texts.keys():
            if self.distribution.rewrites(file):
                changes.note(f"{self.distribution.name} writes {file}; it is changed to match")
            elif self.files.is_generated(file):
                changes.note(f"another program writes {file}, and it is changed too{advice}")

    def _expect(self, changes: Changes, require: Callable[[Json, Json], None]) -> None:
        """Plan to ask containerd about a changed copy, and then about the written files."""
        if changes.texts:
            planned, before = self._files_after(changes).texts, self.engine.reported
            changes.engine = "containerd"
            changes.if_read_only = way_round(self.engine)
            changes.rehearse = lambda: require(before, self.engine.dump_copies(planned))
            changes.verify = lambda: require(before, self.engine.dump(self.path))


def _clear_unread(
    place: DropIn, name: str, as_default: bool, noted: dict[str, Earlier], changes: Changes
) -> None:
    """Empty a drop-in that has lost its import, or importing it would bring back all it holds."""
    section = place.section(changes)
    stored = section.get("runtimes", {})
    comes_back = {name}
    if as_default:
        comes_back |= {own for own, earlier in noted.items() if "follows" in earlier}
    if lost := ", ".join(sorted(stored.keys() - comes_back)):
        changes.note(f"{place.path} was no longer imported; install {lost} again too")
    if DEFAULT in section and not as_default:
        changes.note(f"{section[DEFAULT]} is no longer the default; for that, use --default")
    place.remove(stored, changes)
