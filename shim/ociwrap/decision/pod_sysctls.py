"""A pod's own sysctls under CRI-O, which sets them without calling a runtime."""

from ociwrap.base.errors import Failure
from ociwrap.decision.case import Case
from ociwrap.host.host import Unreadable
from ociwrap.oci.access import lookup
from ociwrap.oci.bundle import original_path
from ociwrap.oci.reader import Reader
from ociwrap.oci.schema import CONFIG

UNSEEN = "CRI-O sets the pod's sysctls itself, and its record of them was not found"


def unjudged_pod_sysctls(case: Case) -> dict[str, str] | None:
    """Return the sysctls that the pod asked CRI-O for, or None if they cannot be read."""
    if not case.subject.is_cri_os or case.subject.is_sandbox:
        return {}
    return case.host.once(unjudged_pod_sysctls, lambda: _read(case))


def _read(case: Case) -> dict[str, str] | None:
    if not (path := case.subject.sandbox_config(case.host.bundle)):
        return None
    try:
        data = case.host.read_file(path)
        # A sandbox that did reach the runtime has the policy's own sysctls too.
        data = case.host.read_bytes(original_path(path, data)) or data
        return lookup(Reader(path).read(data, CONFIG), "linux.sysctl") or {}
    except (OSError, Failure, Unreadable):
        return None
