"""The handler that a pod can choose with an annotation. It has to go wherever the default goes."""

import shutil
from pathlib import Path

from ociwrap.install.handlers import is_nvidias, is_same_runtime
from ociwrap.policy.runtime import locate_runtime
from ociwrap.policy.types import Policy

BYPASS = (
    "a pod with the annotation io.kubernetes.cri.untrusted-workload gets the handler untrusted "
    "with no RuntimeClass, and is not judged"
)


def may_isolate_more(program: str, policy: Policy | None, search_path: str) -> bool:
    """Say whether pods could lose a sandbox, such as gVisor's, if ociwrap took this one's place."""
    if Path(program).name in ("runc", "crun") or is_nvidias(program):
        return False
    runtime = policy and locate_runtime(policy["settings"]["runtime"], search_path)
    theirs = shutil.which(program, path=search_path) or program
    return not (runtime and is_same_runtime(runtime, theirs))
