"""What a policy would do to the containers that run now."""

from collections import Counter
from pathlib import Path

from ociwrap.bundle import Bundle
from ociwrap.decision import Decision
from ociwrap.errors import Failure
from ociwrap.host import Host
from ociwrap.judge import judge_config
from ociwrap.lean import dump_json, load_json
from ociwrap.policy.keys import Policy
from ociwrap.spec.access import deep_copy, items

ALL_BUNDLES = "io.containerd.runtime.v2.task/*/*/config.json"


def is_running(bundle: str) -> bool:
    """containerd leaves the pid in the bundle."""
    try:
        return Path(f"/proc/{int(Path(bundle, 'init.pid').read_text())}").exists()
    except (OSError, ValueError):
        return False


def effect_on_running(bundle: Bundle, decision: Decision) -> str:
    """ "refused", "changed" or "same": against the config that it runs with, not the one given."""
    if decision.violations:
        return "refused"
    wanted = decision.spec if decision.changes_spec else load_json(bundle.original.decode())
    specs = [deep_copy(spec) for spec in (wanted, load_json(bundle.current.decode()))]
    for hook in (hook for spec in specs for hook in items(spec, "hooks.createRuntime")):
        if any(word.endswith("/_ociwrap_python") for word in hook.get("args") or ()):
            hook |= {
                "path": "",
                "env": [],
                "args": hook["args"][-2:],
            }  # the rest depends on the call
    return "same" if dump_json(specs[0]) == dump_json(specs[1]) else "changed"


def refused_namespaces(bundles: list[Path], policy: Policy) -> dict[str, Counter[str]]:
    """For each, how many containers each rule id refuses."""
    refused: dict[str, Counter[str]] = {}
    for path in bundles:
        try:
            bundle = Bundle(str(path))
        except Failure:
            if path.exists():
                raise
            continue  # it has ended meanwhile
        host = Host(bundle.directory)
        decision = judge_config(bundle.original, bundle.config_path, policy, host, advisory=True)
        if decision.violations:
            counts = refused.setdefault(decision.subject.namespace or "", Counter())
            counts.update({violation.rule for violation in decision.violations})
    return refused
