"""`exec`. containerd builds the process from its own copy of the spec, without the edits."""

from __future__ import annotations

from ociwrap.judge import run_steps
from ociwrap.lean import dump_json
from ociwrap.spec.reader import Reader
from ociwrap.spec.schema import PROCESS
from ociwrap.step_order import EXEC_STEPS, PROCESS_STEPS
from ociwrap.verbs.outcome import Audited, announce
from ociwrap.verbs.running import Running, read_input

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.call import Call, Reply
    from ociwrap.spec.access import Json

_PROCESS_FLAGS = (
    "additional-gids",
    "apparmor",
    "cap",
    "cwd",
    "env",
    "no-new-privs",
    "process-label",
    "user",
)


def judge_exec(call: Call, reply: Reply) -> None:
    running = Running(call)
    decision = running.decision
    path = call.flag("process")
    data, can_be_read_again = read_input(path) if path else (b"", False)
    copy = None if can_be_read_again else data
    if decision.settings["mode"] != "off":
        with Audited(call, decision, reply):
            copy = _judge(call, running, data) or copy
            announce(decision, reply, running.record["told"])
    if copy:
        from ociwrap.verbs.handoff import hand_off

        reply.replace_input("process", hand_off(copy), _PROCESS_FLAGS)
    elif can_be_read_again and running.record_stamp and not decision.warnings:
        from ociwrap.verbs.admitted import remember

        remember(call.container_id(), running.record_stamp, data)
    reply.run(running.record["runtime"])


def _judge(call: Call, running: Running, data: bytes) -> bytes | None:
    """What the runtime is to read in place of its input, if anything."""
    decision, path = running.decision, call.flag("process")
    if path:
        reader = Reader(path, "process")
        process = reader.read(data, PROCESS)
        decision.unknown_fields = reader.unknown_fields
        unedited = None
    else:
        from ociwrap.verbs.exec_flags import process_of_flags

        process = process_of_flags(call, running)
        # crun reads the flags another way than runc: --user UID puts the process in group 0.
        is_bound = any(step.applies(decision) for step in PROCESS_STEPS)
        is_enforced = decision.settings["mode"] == "enforce"
        unedited = dump_json(process).encode() if is_bound and is_enforced else None
    decision.spec["process"] = _with_inherited(process, running.outline["process"])
    run_steps(EXEC_STEPS, running.host, decision)
    return dump_json(decision.spec["process"]).encode() if decision.edits else unedited


def _with_inherited(process: Json, container: Json) -> Json:
    """What a process leaves out it gets from the container, so the edits must start from that."""
    if process.get("capabilities") is None and "capabilities" in container:
        process["capabilities"] = container["capabilities"]
    if not process.get("rlimits") and "rlimits" in container:
        process["rlimits"] = container["rlimits"]
    return process
