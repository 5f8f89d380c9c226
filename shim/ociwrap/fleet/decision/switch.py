"""The way out. The launcher obeys a file on the node, and the Node's annotation asks for one."""

from dataclasses import replace

from ociwrap.fleet.actions import SetSwitch
from ociwrap.fleet.decision import program
from ociwrap.fleet.decision.plan import Plan, Situation
from ociwrap.fleet.node_report import SWITCH
from ociwrap.fleet.status import Status
from ociwrap.policy.switch import OFF_FILE

# By these words the agent knows its own file. It leaves any other alone.
BY_ANNOTATION = f"the Node has the annotation {SWITCH}=off"


def keep_switch(now: Situation) -> Plan | None:
    """While the Node is not known, as without the API server, the file stays as it is."""
    is_asked, reason = now.seen.is_asked_off, now.seen.off_because
    if is_asked and reason is None:
        return now.do_or_say(SetSwitch(BY_ANNOTATION), "broken-policy")
    if is_asked is False and reason == BY_ANNOTATION:
        return now.do_or_say(SetSwitch(None), "broken-policy")
    return None


def while_off(now: Situation, status: Status) -> Status:
    """Whatever else is so, say this first. The status's own obstacle still holds a rollout up."""
    reason = now.seen.off_because
    if reason == BY_ANNOTATION:
        message = f"no container is judged, since {reason}; remove it to switch ociwrap on"
    else:
        message = f"no container is judged, since {OFF_FILE} says: {reason}; remove that file"
    if program.is_held_back(now):
        message += "; the node still has an earlier release, and one before 0.5 ignores that"
    off = replace(status, state="switched-off", message=message, policy_hash=None)
    off = replace(off, keeps_class=now.remembered.has_registered)
    return off.adding(status.message if status.obstacle else None)
