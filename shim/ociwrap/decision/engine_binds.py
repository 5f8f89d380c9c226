"""Binds of the node's files that containerd or CRI-O adds by itself, and no volume can imitate.

Both give every volume `rbind` and an option for its propagation. These lack one of the two.
"""

from __future__ import annotations

from ociwrap.base.lean import is_within
from ociwrap.decision.host_namespaces import shares_with_host
from ociwrap.oci.access import destination, is_read_only, root_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.oci.types import Mount, NamespaceKind

_PROPAGATIONS = frozenset(("rprivate", "rslave", "rshared"))
_INERT = frozenset(("nosuid", "nodev", "noexec"))
# A user namespace may not mount these for a namespace of the host's, so the host's own is bound.
_FOR_A_SANDBOX: dict[str, NamespaceKind] = {"/dev/mqueue": "ipc", "/proc": "pid"}
_SYSTEMDS_HIERARCHY = "/sys/fs/cgroup/systemd"
_FIPS_POLICY = ("/etc/crypto-policies/back-ends", "/etc/crypto-policies/config")


def is_added_by_engine(case: Case, mount: Mount, real: str) -> bool:
    """Test a bind whose source leads to `real`. Raises Unreadable."""
    options = set(mount.get("options") or ())
    if options >= _INERT and _PROPAGATIONS.isdisjoint(options) and real == destination(mount):
        return _is_in_place_of_a_mount(case, mount, real)
    if "rbind" in options:
        return False
    return _is_of_an_artifact(case, mount, real) or _is_images_fips_policy(case, mount, real)


def _is_in_place_of_a_mount(case: Case, mount: Mount, real: str) -> bool:
    if not case.subject.namespace:  # a direct client chooses its options
        return False
    if real == "/sys":
        return is_read_only(mount) and shares_with_host(case.spec, case.host, "network")
    if real == _SYSTEMDS_HIERARCHY:  # on cgroup v1, for an image that runs systemd
        return case.subject.is_cri_os and case.settings["gates.writable-cgroups"]
    if real in _FOR_A_SANDBOX and case.subject.is_sandbox and case.subject.is_cri_os:
        return shares_with_host(case.spec, case.host, _FOR_A_SANDBOX[real])
    return False


def _is_of_an_artifact(case: Case, mount: Mount, real: str) -> bool:
    """CRI-O binds each file of such an image volume from its store, where a digest names it."""
    is_blob = real.split("/")[-4:-1] == ["artifacts", "blobs", "sha256"]
    return is_blob and is_read_only(mount) and case.subject.is_cri_os


def _is_images_fips_policy(case: Case, mount: Mount, real: str) -> bool:
    """On a host in FIPS mode, CRI-O and podman bind one part of the image over another."""
    if destination(mount) not in _FIPS_POLICY:
        return False
    root = root_path(case.spec, case.host.bundle)
    real_root = case.host.real_path(root) or root
    return real_root != "/" and is_within(real, real_root)
