"""The pod of the agent that repairs a policy. That policy, broken or not, must never stop it.

The agent marks its namespace with a link, PREFIX/agents/POLICY/NAMESPACE, to the runtime. A link
has no contents that could break, and it lasts as long as the program does.
"""

from __future__ import annotations

import posix

from ociwrap.base.call import variable
from ociwrap.base.errors import Failure
from ociwrap.host.machine import Machine
from ociwrap.judge.run import read_config
from ociwrap.oci.bundle import Bundle, bundle_directory
from ociwrap.policy.current import cached_policy
from ociwrap.policy.runtime import find_runtime, is_usable
from ociwrap.state.records import Records, new_record, outline_as_given

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.base.call import Call, Reply

CONTAINER = "agent"
POD_STEM = "ociwrap"  # for every handler, so that one's policy lets another's agent start


def agent_directory(prefix: str, policy_name: str) -> str:
    return f"{prefix}/agents/{policy_name}"


def start_if_agents(call: Call, reply: Reply, prefix: str) -> bool:
    """Pass the container on unjudged if it is the agent's, or its sandbox. Say whether it was."""
    if variable("OCIWRAP_POLICY"):
        return False
    directory = agent_directory(prefix, variable("OCIWRAP_HANDLER") or "policy")
    host = Machine(bundle_directory(call.flag("bundle")), call.container_id())
    try:
        marks, bundle = posix.listdir(directory), Bundle(host.bundle)
        if not any(f'"{namespace}"'.encode() in bundle.original for namespace in marks):
            return False  # which spares other containers a second parse
        policy = cached_policy("passthrough")
        case = read_config(bundle.original, bundle.config_path, policy, host, is_advisory=True)
    except (OSError, Failure):  # the usual way will say what is wrong
        return False
    subject = case.subject
    is_its_pod = subject.namespace in marks and subject.facts.get("pod", "").startswith(POD_STEM)
    if not is_its_pod or not (subject.is_sandbox or subject.facts.get("container") == CONTAINER):
        return False
    try:
        marked = posix.readlink(f"{directory}/{subject.namespace}")
    except OSError:  # any pod can have the kubelet make a file or a directory here, but no link
        return False
    runtime = marked if is_usable(marked) else find_runtime(policy)
    try:
        record = new_record(case, runtime, outline_as_given(case), [])
        Records(call.flag("root")).add(call.container_id(), record, case, foreground=False)
    except Failure as failure:
        reply.warn(str(failure))
    reply.run(runtime)
    return True
