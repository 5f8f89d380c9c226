"""Holds a change to what containerd reports once it is made."""

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.install.containerd.files import DEFAULT, Files
from ociwrap.install.containerd.handlers import (
    default_in,
    handlers_in,
    section_keys_of,
    stated_handlers_in,
)
from ociwrap.install.containerd.spelling import keys_naming_ociwrap
from ociwrap.install.dumps import merged, require_same
from ociwrap.install.own_files import STEM
from ociwrap.install.toml_config import nested


def require_only(section: Json, files: Files, before: Json, after: Json) -> None:
    """Fail unless all that differs between two dumps is this part of the handlers' section."""
    expected = merged(_comparable(before), nested(section_keys_of(before), section))
    if any(file != files.main and file.stem != STEM for file in files.texts):
        remedy = f"look for a later file among the imports of {files.main} that sets this"
    else:
        remedy = f"see whether {files.main} has this in two spellings, or under two plugins"
    require_same("containerd", expected, _comparable(after), remedy)


def _comparable(reported: Json) -> Json:
    """Leave out the imports, and have each handler as a pod gets it."""
    keys = *section_keys_of(reported), "runtimes"
    table = merged(reported, nested(keys, None))
    return merged(table, nested(keys, handlers_in(reported))) | {"imports": None}


def require_gone(names: set[str], before: Json, after: Json) -> None:
    handlers, default = stated_handlers_in(after), default_in(after)
    for name in sorted(names):
        if keys_naming_ociwrap(handlers.get(name, {})):
            raise Failure(f"containerd would still have {name}; take it out by hand")
    if default not in handlers and default_in(before) in stated_handlers_in(before):
        cause = f"containerd would not start, since there would be no handler {default}"
        raise Failure(f"{cause}; set {DEFAULT} to another first")
