"""`update`. containerd sends all of its own values each time, which would undo the policy's."""

from __future__ import annotations

from ociwrap import files
from ociwrap.judge import run_steps
from ociwrap.lean import dump_json, real_path
from ociwrap.spec.reader import Reader
from ociwrap.spec.schema import RESOURCES
from ociwrap.step_order import UPDATE_STEPS
from ociwrap.verbs.handoff import hand_off
from ociwrap.verbs.outcome import Audited, announce, carry_out_effects
from ociwrap.verbs.running import Running, read_input

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.call import Call, Reply

_RESOURCE_FLAGS = ("blkio-", "cpu", "kernel-memory", "memory", "pids-")


def judge_update(call: Call, reply: Reply) -> None:
    running = Running(call)
    decision, settings = running.decision, running.decision.settings
    decision.made_with["is_cruns"] = bool(call.flag("resources")) and _is_crun(
        running.record["runtime"]
    )
    has_work = any(step.applies(decision) for step in UPDATE_STEPS)
    if settings["mode"] != "off" and (has_work or settings["unknown-fields"] != "keep"):
        with Audited(call, decision, reply):
            copy = _judge(call, running)
            announce(decision, reply)
            carry_out_effects(decision, reply.warn)
            if copy:
                superseded = [name for name in call.flags if name.startswith(_RESOURCE_FLAGS)]
                reply.replace_input("resources", hand_off(copy), superseded)
    reply.run(running.record["runtime"])


def _judge(call: Call, running: Running) -> bytes | None:
    """What the runtime is to read in place of its input, if anything."""
    decision, path = running.decision, call.flag("resources")
    if path:
        data, can_be_read_again = read_input(path)
        reader = Reader("standard input" if path == "-" else path, "linux.resources")
        resources = reader.read(data, RESOURCES)
        decision.unknown_fields = reader.unknown_fields
        unedited = None if can_be_read_again else data
    else:
        from ociwrap.verbs.update_flags import resources_of_flags

        resources = resources_of_flags(call)
        # The runtimes read "010" and "1k" differently, so they get the numbers that were judged.
        is_enforced = decision.settings["mode"] == "enforce"
        unedited = dump_json(resources).encode() if is_enforced else None
    decision.spec["linux"]["resources"] = resources
    run_steps(UPDATE_STEPS, running.host, decision)
    return dump_json(resources).encode() if decision.changes_spec else unedited


def _is_crun(runtime: str) -> bool:
    """Some hosts have it behind a link named runc."""
    return files.exists(runtime) and "crun" in real_path(runtime).rpartition("/")[2]
