"""The process of an `exec` without --process: config.json's, under the flags, as runc builds it."""

from __future__ import annotations

from ociwrap.base import files
from ociwrap.base.errors import ExecFailure, Failure, shorten
from ociwrap.oci.access import assign, ensure, lookup
from ociwrap.oci.bundle import Bundle
from ociwrap.oci.reader import Reader
from ociwrap.oci.schema import CONFIG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from ociwrap.base.call import Call
    from ociwrap.oci.types import CapabilitySet, Process, Spec
    from ociwrap.state.types import Record

_TEXTS: dict[str, Literal["cwd", "apparmorProfile", "selinuxLabel"]] = {
    "cwd": "cwd",
    "apparmor": "apparmorProfile",
    "process-label": "selinuxLabel",
}


def process_of_flags(call: Call, record: Record) -> Process:
    if len(call.operands) < 2:
        raise ExecFailure("exec needs a command after the container's id, or --process")
    process = _configured_process(record)
    process |= {"args": call.operands[1:], "terminal": bool(call.flag("tty"))}
    for flag, field in _TEXTS.items():
        if call.flag(flag):
            process[field] = call.flag(flag)
    if "no-new-privs" in call.flags:
        process["noNewPrivileges"] = call.flag("no-new-privs") == "true"
    if "env" in call.flags:
        ensure(process, "env", []).extend(call.flags["env"])
    if "cap" in call.flags:
        has_inheritable = lookup(process, "capabilities.inheritable") is not None
        # A newer runc splits a value at commas.
        names = [name.strip() for value in call.flags["cap"] for name in value.split(",")]
        kinds: list[CapabilitySet] = ["bounding", "effective", "permitted", "ambient"]
        for kind in kinds if has_inheritable else kinds[:-1]:
            ensure(ensure(process, "capabilities", {}), kind, []).extend(names)
    if call.flag("user"):
        uid, has_gid, gid = call.flag("user").partition(":")
        assign(process, "user.uid", _number("user", uid))
        if has_gid:
            assign(process, "user.gid", _number("user", gid))
    for value in call.flags.get("additional-gids", ()):
        gids = [_number("additional-gids", text) for text in value.split(",")]
        ensure(process, "user.additionalGids", []).extend(gids)
    return process


def _configured_process(record: Record) -> Process:
    """Read config.json's process. crun keeps a copy, so under it the bundle may be gone."""
    directory = record["bundle"]
    if not directory or not files.exists(f"{directory}/config.json"):
        return {"cwd": "/", **record["outline"]["process"]}
    bundle = Bundle(directory)
    spec: Spec = Reader(bundle.config_path).read(bundle.current, CONFIG)
    return spec.get("process") or {}


def _number(flag: str, text: str) -> int:
    """Read an id. runc would wrap a larger or a negative one round, to root among others."""
    if not (text.isascii() and text.isdecimal() and len(text) <= 10 and int(text) < 1 << 32):
        raise Failure(f'exec --{flag}: "{shorten(text)}" is no id; use a number below 2^32')
    return int(text)
