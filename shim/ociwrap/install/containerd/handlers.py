"""The handlers in containerd's dump of its config, as pods would get them."""

from ociwrap.base.types import Json
from ociwrap.install.containerd.files import DEFAULT, NEW_SECTION, OLD_SECTION, section_of
from ociwrap.install.containerd.spelling import read_options
from ociwrap.install.dumps import sparse
from ociwrap.install.toml_config import KeyPath, table_at, value_at

SHIM = "io.containerd.runc.v2"
SHIMS = (SHIM, "io.containerd.runc.v1")  # those that take a BinaryName
UNTRUSTED = "untrusted"  # a pod can choose it with an annotation
_OLD_TABLES = {"default": "default_runtime", UNTRUSTED: "untrusted_workload_runtime"}
# Only the built-in handler states this default, and the key's name differs between versions.
_SANDBOXER = "podsandbox"


def section_keys_of(reported: Json) -> KeyPath:
    return NEW_SECTION if reported["version"] > 2 else OLD_SECTION


def old_tables_in(reported: Json) -> dict[str, str]:
    """Map each handler that containerd 1 makes of a table outside `runtimes` to that table."""
    section = section_of(reported)
    return {
        name: key for name, key in _OLD_TABLES.items() if value_at(section, (key, "runtime_type"))
    }


def stated_handlers_in(reported: Json) -> dict[str, Json]:
    """Return the handlers with their options as they are written."""
    section = section_of(reported)
    old = {name: section[key] for name, key in old_tables_in(reported).items()}
    return table_at(section, ("runtimes",)) | old


def handlers_in(reported: Json) -> dict[str, Json]:
    handlers = {}
    for name, stated in stated_handlers_in(reported).items():
        # An empty option can win, so what is empty goes only afterwards.
        options = read_options(table_at(stated, ("options",)), reported["version"] == 2)
        handler = sparse(stated | {"options": options})
        handlers[name] = {key: value for key, value in handler.items() if value != _SANDBOXER}
    return handlers


def default_in(reported: Json) -> str:
    if "default" in old_tables_in(reported):
        return "default"
    return str(section_of(reported).get(DEFAULT, "runc"))
