"""Puts a handler into a file that is not ours alone, key by key, and takes it out again."""

from itertools import combinations
from pathlib import Path

from ociwrap.base.types import Json
from ociwrap.install.changes import Changes, backup_of
from ociwrap.install.containerd.files import DEFAULT, PLUGINS, Files, files_at, section_keys
from ociwrap.install.containerd.plain import OWN_IMPORT, usual_import
from ociwrap.install.containerd.replaced import Earlier
from ociwrap.install.dumps import leaves
from ociwrap.install.program import is_ociwrap
from ociwrap.install.toml_config import Edits, KeyPath, edited, is_same, parse, table_at, value_at

SHIM = "io.containerd.runc.v2"
BUILT_IN = {"runtime_type": SHIM}
PROGRAM = "options", "BinaryName"


def _keys_in(table: Json, files: Files) -> KeyPath:
    return section_keys(table.get("version") or files.version)


def add_handler(
    file: Path, files: Files, name: str, handler: Json, reported: Json, changes: Changes
) -> None:
    """Write a handler. Of one that is there, write only the keys that are not as `reported`."""
    table = parse(changes.text_of(file), file)
    runtimes = *_keys_in(table, files), "runtimes"
    present = table_at(table, runtimes)
    edits: Edits = {}
    if "version" not in table and file == files.main:
        edits["version",] = files.version
    if not present and not files.are_merged:  # naming any handler makes it forget its built-in one
        edits[(*runtimes, "runc")] = BUILT_IN
    if name not in present:
        edits[(*runtimes, name)] = handler
    else:
        for keys, value in leaves(handler):
            if keys == PROGRAM or (value or None) != value_at(reported, keys):
                edits[(*runtimes, name, *keys)] = value
    _edit(file, edits, changes)


def set_default(file: Path, files: Files, name: str, changes: Changes) -> None:
    _edit(file, {(*_keys_in(parse(changes.text_of(file), file), files), DEFAULT): name}, changes)


def add_import(files: Files, pattern: str, changes: Changes) -> None:
    """Make our drop-in the last import."""
    table = parse(changes.text_of(files.main), files.main)
    edits: Edits = {} if "version" in table else {("version",): files.version}
    others = [entry for entry in table.get("imports", ()) if entry not in (OWN_IMPORT, pattern)]
    _edit(files.main, edits | {("imports",): [*others, pattern]}, changes)


def _edit(file: Path, edits: Edits, changes: Changes) -> None:
    changes.edit(file, edited(changes.text_of(file), file, edits))


def handlers_of_ours(file: Path, changes: Changes) -> set[str]:
    """Name ociwrap's handlers in a file, even those that another file hides."""
    table = parse(changes.text_of(file), file)
    listed = (table_at(table, (*section_keys(version), "runtimes")) for version in PLUGINS)
    return {
        n for runtimes in listed for n in runtimes if is_ociwrap(value_at(runtimes[n], PROGRAM))
    }


def remove_handlers(
    file: Path,
    files: Files,
    removed: set[str],
    given_back: dict[str, Earlier],
    remaining: set[str],
    changes: Changes,
) -> None:
    """Take handlers out of a file, and put earlier programs back. `remaining` can be a default."""
    text, saved = changes.text_of(file), changes.text_of(backup_of(file))
    table, original = parse(text, file), parse(saved, backup_of(file))
    edits: Edits = {}
    for section in map(section_keys, PLUGINS):
        for name, handler in table_at(table, (*section, "runtimes")).items():
            keys = *section, "runtimes", name
            is_taken_over = name in given_back and is_ociwrap(value_at(handler, PROGRAM))
            # For containerd 1, an import's handler was copied into the main config.
            is_new = saved is not None and not table_at(original, keys) and name != "runc"
            is_copy = is_new and file == files.main and files.declared_handlers.count(name) > 1
            if name in removed or (is_taken_over and is_copy):
                edits[keys] = None
            elif is_taken_over:
                earlier = given_back[name]
                for below, value in (
                    (PROGRAM, earlier["program"]),
                    (("pod_annotations",), earlier["pod_annotations"]),
                ):
                    stated = value_at(original, (*keys, *below))  # an empty one stays as it was
                    edits[(*keys, *below)] = value or (None if stated else stated)
        if value_at(table, (*section, DEFAULT)) in (*removed, *(given_back if saved else ())):
            default = value_at(original, (*section, DEFAULT))
            is_good = str(default) in remaining or str(default).startswith("${")
            edits[(*section, DEFAULT)] = default if is_good else None
    imports = table.get("imports", [])
    ours = [OWN_IMPORT]
    if saved is not None and usual_import(file) not in original.get("imports", ()):
        ours.append(usual_import(file))
    others = [
        entry for entry in imports if entry not in ours or files_at(file.parent / entry, changes)
    ]
    if others != imports:
        edits["imports",] = others if others or "imports" in original else None
    result = edited(text, file, edits)
    if result == (text or ""):
        return
    if saved is not None and _matches_backup(saved, result, file, files):
        changes.write(file, saved)
        changes.write(backup_of(file), None)
    else:
        changes.write(file, result)


def _matches_backup(saved: str, text: str, file: Path, files: Files) -> bool:
    """Say whether the text equals the backup, comments too, but for what `install` adds."""
    original, table = parse(saved, file), parse(text, file)
    extras = [("version",), (*_keys_in(table, files), "runtimes", "runc")]
    added = [(keys, value_at(table, keys)) for keys in extras if value_at(original, keys) is None]
    added = [(keys, value) for keys, value in added if value in (files.version, BUILT_IN)]
    choices = (dict(some) for size in range(3) for some in combinations(added, size))
    return any(is_same(edited(saved, file, edits), text, file) for edits in choices)
