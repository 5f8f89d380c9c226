"""The pod of the agent that repairs a policy. That policy, broken or not, must never stop it.

The agent marks its namespace with a link, PREFIX/agents/POLICY/NAMESPACE, to the runtime. A link
has no contents that could break, and it lasts as long as the program does.
"""

import posix

from ociwrap.base.call import Call, archive_prefix, variable
from ociwrap.base.errors import Failure
from ociwrap.decision.case import Case
from ociwrap.host.machine import Machine
from ociwrap.judge.run import read_config
from ociwrap.oci.bundle import Bundle, bundle_directory
from ociwrap.oci.subject import Subject
from ociwrap.policy.current import cached_policy
from ociwrap.policy.runtime import find_runtime, is_usable

CONTAINER = "agent"
_CONTAINERS = CONTAINER, "admission"  # the webhook must not be refused by the policy that it serves
POD_STEM = "ociwrap"  # for every handler, so that one's policy lets another's agent start


def agent_directory(prefix: str, policy_name: str) -> str:
    return f"{prefix}/agents/{policy_name}"


def find_agents_container(call: Call) -> Case | None:
    """Open a case under `passthrough` if this is the agent's container, or its sandbox."""
    prefix = archive_prefix()
    if prefix is None or variable("OCIWRAP_POLICY"):  # no agent has set such a call up
        return None
    directory = agent_directory(prefix, variable("OCIWRAP_HANDLER") or "policy")
    host = Machine(bundle_directory(call.flag("bundle")), call.container_id())
    try:
        marks, bundle = posix.listdir(directory), Bundle(host.bundle)
        if not any(f'"{namespace}"'.encode() in bundle.original for namespace in marks):
            return None  # which spares other containers a second parse
        policy = cached_policy("passthrough")
        case = read_config(bundle.original, bundle.config_path, policy, host, is_advisory=True)
    except (OSError, Failure):  # the usual way will say what is wrong
        return None
    if case.subject.namespace not in marks or not _is_named_as_agent(case.subject):
        return None
    try:
        marked = posix.readlink(f"{directory}/{case.subject.namespace}")
    except OSError:  # any pod can have the kubelet make a file or a directory here, but no link
        return None
    case.asked.runtime = marked if is_usable(marked) else find_runtime(policy)
    return case


def _is_named_as_agent(subject: Subject) -> bool:
    if not subject.facts.get("pod", "").startswith(POD_STEM):
        return False
    return subject.is_sandbox or subject.facts.get("container") in _CONTAINERS
