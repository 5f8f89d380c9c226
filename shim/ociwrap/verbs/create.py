"""`create`, `run` and `restore`."""

from __future__ import annotations

from ociwrap.bundle import Bundle
from ociwrap.host import Host
from ociwrap.judge import judge_config
from ociwrap.policy.current import current_policy
from ociwrap.records import Records
from ociwrap.runtime import choose_runtime
from ociwrap.verbs.outcome import announce

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.call import Call, Reply


def create(call: Call, reply: Reply) -> None:
    container_id = call.container_id()
    policy = current_policy()
    runtime = choose_runtime(policy)
    bundle = Bundle(call.flag("bundle"))
    decision = judge_config(bundle.original, bundle.config_path, policy, Host(bundle.directory))
    announce(decision, reply)

    # The record comes first: it turns a duplicate id away before its bundle is touched.
    foreground = call.verb != "create" and not call.flag("detach")
    Records(call.flag("root")).add(container_id, runtime, bundle.directory, decision, foreground)
    bundle.write(decision.spec if decision.edits else None)
    reply.run(runtime)
