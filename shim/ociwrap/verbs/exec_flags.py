"""The process of an `exec` without --process: config.json's, under the flags, as runc builds it."""

from __future__ import annotations

from ociwrap import files
from ociwrap.bundle import Bundle
from ociwrap.errors import Failure, shorten
from ociwrap.spec.access import assign, ensure, lookup
from ociwrap.spec.reader import Reader
from ociwrap.spec.schema import CONFIG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.call import Call
    from ociwrap.spec.access import Json
    from ociwrap.verbs.running import Running

_TEXTS = {"cwd": "cwd", "apparmor": "apparmorProfile", "process-label": "selinuxLabel"}


def process_of_flags(call: Call, running: Running) -> Json:
    if len(call.operands) < 2:
        raise Failure("exec needs a command after the container's id, or --process")
    process = _configured_process(running)
    process |= {"args": call.operands[1:], "terminal": bool(call.flag("tty"))}
    process |= {field: call.flag(flag) for flag, field in _TEXTS.items() if call.flag(flag)}
    if "no-new-privs" in call.flags:
        process["noNewPrivileges"] = call.flag("no-new-privs") == "true"
    if "env" in call.flags:
        ensure(process, "env", []).extend(call.flags["env"])
    if "cap" in call.flags:
        has_inheritable = lookup(process, "capabilities.inheritable") is not None
        # A newer runc splits a value at commas.
        names = [name.strip() for value in call.flags["cap"] for name in value.split(",")]
        for kind in ("bounding", "effective", "permitted", *(["ambient"] * has_inheritable)):
            ensure(process, f"capabilities.{kind}", []).extend(names)
    if call.flag("user"):
        for field, text in zip(("uid", "gid"), call.flag("user").split(":", 1), strict=False):
            assign(process, f"user.{field}", _number("user", text))
    for value in call.flags.get("additional-gids", ()):
        gids = [_number("additional-gids", text) for text in value.split(",")]
        ensure(process, "user.additionalGids", []).extend(gids)
    return process


def _configured_process(running: Running) -> Json:
    """crun keeps a copy of the config, and so does not mind if the bundle is gone."""
    directory = running.record["bundle"]
    if not directory or not files.exists(f"{directory}/config.json"):
        return {"cwd": "/", **running.outline["process"]}
    bundle = Bundle(directory)
    return Reader(bundle.config_path).read(bundle.current, CONFIG).get("process") or {}


def _number(flag: str, text: str) -> int:
    """runc would wrap a larger or a negative number round, to root among others."""
    if not (text.isascii() and text.isdecimal() and len(text) <= 10 and int(text) < 1 << 32):
        raise Failure(f'exec --{flag}: "{shorten(text)}" is no id; use a number below 2^32')
    return int(text)
