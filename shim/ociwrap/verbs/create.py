"""`create`, `run` and `restore`."""

from __future__ import annotations

from ociwrap.base.call import variable
from ociwrap.host.machine import Machine
from ociwrap.judge import order
from ociwrap.judge.run import blank_case, read_config, run_steps
from ociwrap.linux.mount_table import escape
from ociwrap.oci.bundle import Bundle, bundle_directory
from ociwrap.policy.current import current_policy
from ociwrap.policy.runtime import choose_runtime
from ociwrap.state.records import Records, new_record, outline_as_given
from ociwrap.verbs.outcome import Audited, announce, carry_out_effects, require_admitted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.base.call import Call, Reply
    from ociwrap.decision.case import Case


def create(call: Call, reply: Reply) -> None:
    container_id = call.container_id()
    prefix, is_archives, _ = (variable("OCIWRAP_LAUNCHER") or "").rpartition("/releases/")
    if is_archives:  # so an agent may have installed it
        from ociwrap.verbs.agent_pod import start_if_agents

        if start_if_agents(call, reply, prefix):
            return
    policy = current_policy()
    host = Machine(bundle_directory(call.flag("bundle")), container_id, call.last_flags)
    host.containers = records = Records(call.flag("root"))
    with Audited(call, blank_case(policy, host), reply) as audited:
        runtime = choose_runtime(policy)
        bundle = Bundle(host.bundle)
        config = bundle.original, bundle.config_path
        case = audited.case = read_config(*config, policy, host, command=call.verb, runtime=runtime)
        as_given = outline_as_given(case)
        run_steps(order.CREATE, case)
        if call.verb == "restore" and case.settings["mode"] != "off":
            from ociwrap.verbs.checkpoint import compare_with_checkpoint

            compare_with_checkpoint(call, case, new_record(case, runtime, as_given, []))
        logged_warnings = announce(case, reply)

        # The record comes first: it turns a duplicate id away before anything is touched.
        foreground = call.verb != "create" and not call.flag("detach")
        records.add(
            container_id, new_record(case, runtime, as_given, logged_warnings), case, foreground
        )
        require_admitted(case)
        carry_out_effects(case, reply.warn)
        records.leave_for_start(container_id, _start_checks(case))
        bundle.write(case.spec if case.changes_spec else None)
    reply.run(runtime)


def _start_checks(case: Case) -> list[str]:
    """These follow the effects, which can make links in the image."""
    checks = [f"deny {device.major} {device.minor}" for device in case.plan.denied_at_start]
    checks += [f"finish {escape(task)}" for task in case.plan.finished_at_start]
    if case.plan.checked_mounts:
        from ociwrap.verbs.expected_mounts import expected_mounts

        checks += expected_mounts(case)
    return checks
