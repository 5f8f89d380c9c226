"""Remembers what --replace changed in each handler that it took over, for `uninstall`."""

import json
from pathlib import Path
from typing import NotRequired, TypedDict

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.install.changes import Changes

_VERSION = 1


def note_beside(config: Path) -> Path:
    return config.with_name(f"{config.name}.replaced-by-ociwrap")


class Earlier(TypedDict):
    program: str  # empty for runc on PATH
    pod_annotations: list[str]
    # The default handler that it was taken over along with. Earlier releases pass over this.
    follows: NotRequired[str]


def read_replaced(config: Path, changes: Changes) -> dict[str, Earlier]:
    path = note_beside(config)
    if (text := changes.text_of(path)) is None:
        return {}
    try:
        stored = json.loads(text)
        if stored["version"] == _VERSION:
            return {name: _earlier_in(one) for name, one in stored["handlers"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise Failure(f"{path} is damaged, or from a later ociwrap; restore it, or use that release")


def _earlier_in(stored: Json) -> Earlier:
    earlier = Earlier(
        program=str(stored["program"]), pod_annotations=list(stored["pod_annotations"])
    )
    if "follows" in stored:
        earlier["follows"] = str(stored["follows"])
    return earlier


def write_replaced(config: Path, handlers: dict[str, Earlier], changes: Changes) -> None:
    text = json.dumps({"version": _VERSION, "handlers": handlers}, indent=2) + "\n"
    changes.write(note_beside(config), text if handlers else None)
