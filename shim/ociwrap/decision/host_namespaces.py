"""Whether a container is in one of the host's namespaces."""

from __future__ import annotations

from ociwrap.oci.access import namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.host.host import Host
    from ociwrap.oci.types import NamespaceKind, Spec

_PROC_NAMES = {"network": "net", "mount": "mnt"}


def shares_with_host(spec: Spec, host: Host, kind: NamespaceKind) -> bool:
    found = namespace(spec, kind)
    if not found:
        return True
    joined = found[1].get("path")
    return bool(joined) and host.is_host_namespace(_PROC_NAMES.get(kind, kind), joined or "")
