"""`create`, `run` and `restore`."""

from __future__ import annotations

from ociwrap.bundle import Bundle
from ociwrap.decision import Decision
from ociwrap.host import Host
from ociwrap.judge import read_config, run_steps
from ociwrap.policy.current import current_policy
from ociwrap.records import Records, describe, outline
from ociwrap.runtime import choose_runtime
from ociwrap.step_order import CONFIG_STEPS
from ociwrap.verbs.outcome import Audited, announce, carry_out_effects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.call import Call, Reply


def create(call: Call, reply: Reply) -> None:
    container_id = call.container_id()
    policy = current_policy()
    with Audited(call, Decision.blank(policy), reply) as audited:
        runtime = choose_runtime(policy)
        bundle = Bundle(call.flag("bundle"))
        decision = audited.decision = read_config(bundle.original, bundle.config_path, policy)
        as_given = outline(decision)
        host = Host(bundle.directory, container_id, call.last_flags)
        host.records = Records(call.flag("root"))
        run_steps(CONFIG_STEPS, host, decision)
        told = announce(decision, reply)

        # The record comes first: it turns a duplicate id away before anything is touched.
        record = describe(runtime, bundle.directory, decision, as_given, told)
        foreground = call.verb != "create" and not call.flag("detach")
        host.records.add(container_id, record, foreground)
        carry_out_effects(decision, reply.warn)
        bundle.write(decision.spec if decision.changes_spec else None)
    reply.run(runtime)
