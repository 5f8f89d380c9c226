"""Every check, in its order."""

import os
from collections.abc import Iterator

from ociwrap.base.errors import Failure
from ociwrap.doctor.devices import check_cdi, check_cdi_hooks, check_drivers
from ociwrap.doctor.diagnosis import Diagnosis, from_failure, ok, warning
from ociwrap.doctor.engines import Handlers, check_engines
from ociwrap.doctor.labels import check_labels
from ociwrap.doctor.permissions import check_permissions
from ociwrap.doctor.server import check_server
from ociwrap.doctor.switch import check_switch
from ociwrap.doctor.system import (
    check_apparmor,
    check_capabilities,
    check_cgroups,
    check_container,
    check_runtime,
)
from ociwrap.host.host import Unreadable
from ociwrap.host.machine import Machine
from ociwrap.install.program import policy_of
from ociwrap.policy.check import policy_warnings
from ociwrap.policy.loader import BrokenPolicy, load_policy
from ociwrap.policy.names import choose_policy
from ociwrap.policy.runtime import find_runtime
from ociwrap.policy.types import Policy


def diagnose(named: str | None) -> Iterator[Diagnosis]:
    """Check this machine, under the policy that was named and those of the engines' handlers."""
    yield from check_switch()
    host, handlers = Machine("/"), Handlers()
    about_engines, programs = list(check_engines(handlers)), handlers.programs
    if handlers.search_path:  # k3s and others have their runc only there
        os.environ["PATH"] = f"{handlers.search_path}:{os.environ.get('PATH', '')}"
    names = [choose_policy(named)[0], *map(policy_of, sorted(programs))]
    policies: list[Policy] = []
    runtimes: set[str] = set()
    for name in dict.fromkeys(names):
        yield from _check_policy(name, policies, runtimes)
    try:
        for runtime in sorted(runtimes):
            yield from check_runtime(runtime, host)
        yield from check_cgroups(host)
        yield from check_capabilities()
        yield from check_apparmor(policies, host)
        yield from about_engines
        yield from check_server(handlers.callers)
        yield from check_labels(policies, host)
        yield from check_drivers(policies, host)
        for policy in policies[:1]:
            yield from check_cdi(policy, host)
            yield from check_cdi_hooks(policy, host, handlers.foreign_defaults)
    except Unreadable as error:
        yield warning("host", str(error), "run this as root")
    yield from check_permissions(policies, [*runtimes, *programs])
    if runtimes:
        yield from check_container(policies[0])


def _check_policy(name: str, policies: list[Policy], runtimes: set[str]) -> Iterator[Diagnosis]:
    try:
        loaded = load_policy(name)
    except BrokenPolicy as broken:
        yield from (from_failure("policy", fault) for fault in broken.faults)
        return
    policies.append(loaded.compile())
    yield ok("policy", f"{name}, in the mode {policies[-1]['settings']['mode']}")
    try:
        runtimes.add(find_runtime(policies[-1]))
    except Failure as failure:
        yield from_failure("runtime", str(failure))
    for found in policy_warnings(loaded):
        if found.id != "policy.no-runtime":
            yield from_failure("policy", found.message, "warning")
