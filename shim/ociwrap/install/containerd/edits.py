"""Puts a handler into a file that is not ours alone, key by key, and takes it out again."""

from itertools import combinations
from pathlib import Path

from ociwrap.base.types import Json
from ociwrap.install.changes import Changes, backup_of, read_text
from ociwrap.install.containerd.files import (
    DEFAULT,
    OLD_SECTION,
    SECTIONS,
    Files,
    files_at,
    read_table,
)
from ociwrap.install.containerd.handlers import SHIM
from ociwrap.install.containerd.plain import OWN_IMPORT, usual_import
from ociwrap.install.containerd.replaced import Earlier
from ociwrap.install.containerd.spelling import (
    PROGRAM,
    as_spelt_in,
    keys_naming_ociwrap,
    read_options,
    spellings,
)
from ociwrap.install.dumps import leaves
from ociwrap.install.toml_config import Edits, edited, is_same, parse, table_at, value_at

BUILT_IN = {"runtime_type": SHIM}


def add_handler(
    file: Path, files: Files, name: str, handler: Json, reported: Json, changes: Changes
) -> None:
    """Write a handler. Of one that is there, write only the keys that are not as `reported`."""
    table = read_table(changes.text_of(file), file)
    runtimes = *files.section_keys(file), "runtimes"
    present = table_at(table, runtimes)
    edits = _version_for(file, files)
    if not present and not files.are_merged:  # naming any handler makes it forget its built-in one
        edits[(*runtimes, "runc")] = BUILT_IN
    if name not in present:
        edits[(*runtimes, name)] = handler
    else:
        for keys, value in leaves(handler):
            if keys == PROGRAM or (value or None) != value_at(reported, keys):
                # Which spelling wins differs between versions, so each one gets the value.
                others = spellings(table_at(present[name], keys[:-1]), keys[-1])
                for key in (keys[-1], *others):
                    edits[(*runtimes, name, *keys[:-1], key)] = value
    _edit(file, edits, changes)


def _version_for(file: Path, files: Files) -> Edits:
    """State a version only where that cannot change what the file's other keys mean.

    containerd 1 needs it to read our table. Version 4 would switch off [grpc] and [metrics].
    """
    if file != files.main or "version" in files.tables[file]:
        return {}
    if files.are_merged and files.tables[file]:
        return {}
    return {("version",): files.newest_version}


def set_default(file: Path, files: Files, name: str, changes: Changes) -> None:
    _edit(file, {(*files.section_keys(file), DEFAULT): name}, changes)


def add_import(files: Files, pattern: str, changes: Changes) -> None:
    """Make our drop-in the last import."""
    table = read_table(changes.text_of(files.main), files.main)
    others = [entry for entry in table.get("imports", ()) if entry not in (OWN_IMPORT, pattern)]
    edits = _version_for(files.main, files) | {("imports",): [*others, pattern]}
    _edit(files.main, edits, changes)


def _edit(file: Path, edits: Edits, changes: Changes) -> None:
    before, stored = changes.text_of(file), read_text(file)
    text = _edited(before, file, edits)
    ours = handlers_of_ours(file, Changes())
    if not ours or backup_of(file).exists():
        changes.edit(file, text)
        return
    # An earlier install had no file to save, and its handlers are not from before.
    if text != stored:
        removal: Edits = {(*keys, "runtimes", name): None for keys in SECTIONS for name in ours}
        changes.write(backup_of(file), _edited(stored, file, removal))
    changes.write(file, text)


def _edited(text: str | None, file: Path, edits: Edits) -> str:
    table = parse(text, file)
    return edited(text, file, {as_spelt_in(table, keys): value for keys, value in edits.items()})


def handlers_of_ours(file: Path, changes: Changes) -> set[str]:
    """Name ociwrap's handlers in a file, even those that another file or key hides."""
    table = read_table(changes.text_of(file), file)
    listed = (table_at(table, (*section, "runtimes")) for section in SECTIONS)
    return {name for runtimes in listed for name in runtimes if keys_naming_ociwrap(runtimes[name])}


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
    table, original = read_table(text, file), read_table(saved, backup_of(file))
    edits: Edits = {}
    for section in SECTIONS:
        for name, handler in table_at(table, (*section, "runtimes")).items():
            keys = *section, "runtimes", name
            is_taken_over = name in given_back and bool(keys_naming_ociwrap(handler))
            # For containerd 1, an import's handler was copied into the main config.
            is_new = saved is not None and not table_at(original, keys) and name != "runc"
            is_copy = is_new and file == files.main and files.declared_handlers.count(name) > 1
            if name in removed or (is_taken_over and is_copy):
                edits[keys] = None
            elif is_taken_over:
                restored = _restored(handler, table_at(original, keys), given_back[name], files)
                edits |= {(*keys, *below): value for below, value in restored.items()}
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
    result = _edited(text, file, edits)
    if result == (text or ""):
        return
    if saved is not None and _matches_backup(saved, result, file):
        changes.write(file, saved)
        changes.write(backup_of(file), None)
    else:
        changes.write(file, result)


def _restored(handler: Json, saved: Json, earlier: Earlier, files: Files) -> Edits:
    """Undo --replace in one handler. `saved` is how the backup has it, which may be out of date."""
    options = table_at(saved, ("options",))
    program = read_options(options, not files.are_merged).get(PROGRAM[1], "")
    # Only the backup knows how it was spelt, and what a template's placeholder was.
    is_saved = program == earlier["program"] or "${" in str(program)
    edits: Edits = {}
    for key in keys_naming_ociwrap(handler):
        edits["options", key] = options.get(key) if is_saved else earlier["program"] or None
    was_stated_empty = saved.get("pod_annotations") == []
    edits["pod_annotations",] = earlier["pod_annotations"] or ([] if was_stated_empty else None)
    return edits


def _matches_backup(saved: str, text: str, file: Path) -> bool:
    """Say whether the text equals the backup, comments too, but for what `install` adds."""
    original, table = parse(saved, file), parse(text, file)
    extras = [("version",), (*OLD_SECTION, "runtimes", "runc")]
    added = [(keys, value_at(table, keys)) for keys in extras if value_at(original, keys) is None]
    added = [(keys, value) for keys, value in added if isinstance(value, int) or value == BUILT_IN]
    choices = (dict(some) for size in range(3) for some in combinations(added, size))
    return any(is_same(edited(saved, file, edits), text, file) for edits in choices)
