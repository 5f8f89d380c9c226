"""`doctor`: the runtime, the cgroups, the capabilities, and a real container."""

import os
import subprocess
from collections.abc import Iterator

import prctl  # type: ignore[import-untyped]

from ociwrap.base.errors import Failure, shorten
from ociwrap.base.lean import STANDARD_PATH
from ociwrap.doctor.diagnosis import Diagnosis, error, from_failure, ok, warning
from ociwrap.doctor.trial.run import try_policy
from ociwrap.host import apparmor, cgroups
from ociwrap.host.host import Host
from ociwrap.policy.loader import load_policy
from ociwrap.policy.types import Policy

_CONTROLLERS = ("cpu", "cpuset", "memory", "pids")
_NEEDED = (
    *("sys_admin", "mknod", "chown", "dac_override", "setuid", "setgid", "setpcap", "sys_chroot"),
)
_USEFUL = {
    "net_admin": "the network hook and `device` on cgroup v2 fail",
    "sys_ptrace": "pods' namespaces cannot be judged",
    "sys_resource": "no hard rlimit can be raised",
}


def check_runtime(runtime: str, host: Host) -> Iterator[Diagnosis]:
    result = _run(runtime, "--version")
    version = result.stdout.partition("\n")[0]
    if result.returncode:
        message = f"{runtime} does not run: {shorten(result.stderr.strip())}"
        yield error("runtime", message, "reinstall it")
    elif "crun" in version and _has_hybrid_cgroups(host):
        remedy = "use runc, or boot with cgroup v2"
        yield error("runtime", "crun refuses this host's hybrid cgroups", remedy)
    else:
        yield ok("runtime", f"{runtime}: {version}")


def _has_hybrid_cgroups(host: Host) -> bool:
    return not cgroups.is_v2(host) and bool(host.stat(f"{cgroups.ROOT}/unified/cgroup.procs"))


def check_cgroups(host: Host) -> Iterator[Diagnosis]:
    root, is_v2 = cgroups.ROOT, cgroups.is_v2(host)
    if is_v2:
        present = (host.read_text(f"{root}/cgroup.controllers") or "").split()
    else:
        present = [name for name in _CONTROLLERS if host.stat(f"{root}/{name}/tasks")]
        if not host.stat(f"{root}/devices/tasks"):
            yield error("cgroups", "no device controller is mounted", f"mount it at {root}/devices")
    if lacking := [name for name in _CONTROLLERS if name not in present]:
        message = f"no limit can be set for {', '.join(lacking)}"
        yield warning("cgroups", message, "enable these controllers on the kernel's command line")
    else:
        yield ok("cgroups", f"{'v2' if is_v2 else 'v1'}, with {', '.join(_CONTROLLERS)}")


def check_capabilities() -> Iterator[Diagnosis]:
    """Check this process's bounding set, which an engine that was started alike has too."""
    remedy = "add it to the engine's CapabilityBoundingSet, or to the container that the node is"
    lacking = [name for name in (*_NEEDED, *_USEFUL) if not getattr(prctl.capbset, name)]
    for name in lacking:
        report = warning if name in _USEFUL else error
        consequence = _USEFUL.get(name, "containers cannot start")
        yield report("capabilities", f"CAP_{name.upper()} is missing, so {consequence}", remedy)
    if not lacking:
        yield ok("capabilities", "the bounding set has all that is needed")


def check_apparmor(policies: list[Policy], host: Host) -> Iterator[Diagnosis]:
    """Say so if a policy closes the gate on a host where it can refuse nothing."""
    gate = "gates.unconfined-apparmor"
    layers = [v for p in policies for v in (p["settings"], *(r["values"] for r in p["rules"]))]
    if all(values.get(gate, True) for values in map(dict, layers)):
        return
    if apparmor.is_used_by_engines(host):
        yield ok("apparmor", "enabled, with its parser")
    elif host.stat("/sys/fs/selinux/enforce"):
        yield ok("apparmor", f"this host has SELinux instead, so {gate} refuses nothing")
    else:
        message = f"no container gets an AppArmor profile here, so {gate} refuses nothing"
        yield warning("apparmor", message, "boot with AppArmor, and install apparmor_parser")


def check_container(policy: Policy) -> Iterator[Diagnosis]:
    if os.geteuid() != 0:
        yield warning("container", "none was started", "run this as root")
        return
    try:
        report = try_policy(load_policy(policy["name"]))
    except Failure as failure:
        yield from_failure("container", str(failure))
        return
    if report["shortfall"]:
        yield from_failure("container", report["shortfall"], "warning")
    if report["failure"]:
        yield from_failure("container", report["failure"])
    elif report["started"]:
        yield ok("container", "a tiny one ran")
    else:
        yield warning("container", report["passed_over"][0], "check that this is meant")


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    env = {"PATH": os.environ.get("PATH") or STANDARD_PATH}
    try:
        return subprocess.run(
            command, env=env, input="", capture_output=True, errors="replace", timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as fault:
        return subprocess.CompletedProcess(command, 1, "", str(fault))
