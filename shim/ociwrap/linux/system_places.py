"""The places of a node that give a container root there, or other pods' files.

This is the one notion of that: the gate refuses by it, and remedies are marked by it.
decision/node_places.py adds what it finds on a particular node.
"""

from __future__ import annotations

from ociwrap.base.globs import covers, is_pattern
from ociwrap.base.lean import is_within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Final, Literal

    Kind = Literal[
        "programs", "trusted", "secrets", "pods", "sockets", "claims", "keys", "public", "offered"
    ]

WORDS: Final[dict[Kind, str]] = {
    "programs": "the node's programs or configuration",
    "public": "the node's programs or configuration",
    "trusted": "files that ociwrap trusts",
    "secrets": "the node's secrets",
    "keys": "the node's secrets",
    "pods": "other containers' files or logs",
    "claims": "other namespaces' volumes",
    "sockets": "a socket or state that controls the node",
}
# A container may not even read these. A read-only mount does not keep it from using a socket.
_UNREADABLE: Final = ("secrets", "keys", "pods", "sockets", "claims")
_TABLE: Final[dict[Kind, str]] = {
    "programs": """
        /bin /boot /efi /etc /lib /lib32 /lib64 /libx32 /nix /sbin /snap /sys /usr
        /opt/aws /opt/bin /opt/cni /opt/containerd /opt/libexec /home/kubernetes
        /run/*.d /run/current-system /run/flannel /run/opengl-driver /run/udev /run/xtables.lock
        /var/cache/apt /var/cache/dnf /var/cache/ldconfig /var/cache/yum /var/lib/alternatives
        /var/lib/apt /var/lib/cni /var/lib/dkms /var/lib/dpkg /var/lib/polkit-1 /var/lib/rpm
        /var/lib/selinux /var/lib/snapd /var/roothome /var/usrlocal
    """,
    "trusted": """
        /etc/ociwrap /opt/ociwrap /etc/cdi /run/cdi
        /run/nvidia/driver /run/nvidia/toolkit /run/nvidia/validations /var/lib/nvidia
    """,
    "secrets": """
        /root /home/*/.* /home/kubernetes/kube-env* /etc/shadow* /etc/gshadow* /etc/ssh
        /etc/kubernetes /etc/etcd /etc/srv /etc/eks /etc/k0s /etc/rancher /etc/cni
        /etc/sudoers* /etc/containerd /etc/crio /etc/docker /run/cloud-init /run/credentials
        /run/secrets /system /var/backups /var/lib/cloud /var/lib/etcd /var/lib/k0s
        /var/lib/minikube /var/lib/private /var/lib/rancher /var/lib/sss /var/lib/systemd
        /var/lib/waagent /var/snap/microk8s /var/spool/cron /var/spool/anacron /var/spool/at
        /home/admin/.* /home/azureuser/.* /home/core/.* /home/ec2-user/.* /home/ubuntu/.*
    """,
    # Mostly empty, so a bind of the certificates around them is judged by the files that are there.
    "keys": "/etc/ssl/private /etc/ssl/etcd /etc/pki/tls/private",
    # containerd puts the variables and the capabilities of each `exec` in /tmp/runc-process*.
    "pods": """
        /proc /tmp/runc-process* /run/log /run/netns /run/ociwrap
        /var/lib/kubelet /var/lib/containerd /var/lib/containers /var/lib/docker /var/lib/nerdctl
        /var/lib/buildkit /var/lib/longhorn /var/lib/rook
        /var/log/pods /var/log/containers /var/log/journal /var/log/ociwrap /var/log/crio
        /var/log/audit /var/log/kubernetes /var/log/kube-* /var/log/kubelet* /var/log/cloud-init*
        /var/log/syslog* /var/log/messages*
        /var/log/secure* /var/log/auth.log* /var/log/daemon.log* /var/log/kern.log*
    """,
    "sockets": """
        /run/containerd /run/containers /run/crio /run/crun /run/docker /run/libpod /run/podman
        /run/runc /run/buildkit /run/nri /run/k0s /run/k3s /run/host-containerd /run/docker.sock
        /run/dockershim.sock /run/cri-dockerd.sock /run/api.sock /run/snapd.socket
        /run/systemd /run/dbus /run/initctl /run/user /run/udev/control /run/libvirt /run/lvm
        /run/calico /run/cilium /run/openvswitch /var/lib/lxd /var/snap/lxd
    """,
    # Of the local-path provisioners: k3s's, microk8s's, Rancher's own, kind's and OpenEBS's.
    "claims": """
        /var/lib/rancher/k3s/storage /var/snap/microk8s/common/default-storage
        /opt/local-path-provisioner /var/local-path-provisioner /var/openebs/local
    """,
    # These may be read, though they lie in a place that may not, or where private files are sought.
    "public": """
        /etc/ssl/certs /etc/ca-certificates /etc/pki/ca-trust /etc/pki/tls/certs
        /run/systemd/resolve/resolv.conf /run/systemd/resolve/stub-resolv.conf
        /proc/cpuinfo /proc/diskstats /proc/driver /proc/loadavg /proc/meminfo /proc/modules
        /proc/pressure /proc/stat /proc/swaps /proc/sys /proc/uptime /proc/version /proc/vmstat
    """,
    # Any program on a node may log to these sockets, and sites keep models in a user's cache.
    # On cgroup v1 a tmpfs holds the hierarchies, which `gates.writable-cgroups` is there to judge.
    "offered": """
        /run/systemd/journal/dev-log /run/systemd/journal/socket /run/systemd/journal/stdout
        /home/*/.cache /sys/fs/cgroup
    """,
}


class SystemPlace:
    """A file or a directory with all below it, or the entries of a directory that a glob names."""

    __slots__ = ("below", "directory", "kind")

    def __init__(self, kind: Kind, directory: str, below: str = "") -> None:
        self.kind = kind
        self.directory = directory
        self.below = below  # a glob that starts with a slash

    def __str__(self) -> str:
        return self.directory + self.below

    @property
    def is_unreadable(self) -> bool:
        return self.kind in _UNREADABLE

    def has(self, path: str) -> bool:
        if not is_within(path, self.directory):
            return False
        return not self.below or covers([self.below], path.removeprefix(self.directory))


def usual_places() -> list[SystemPlace]:
    places = []
    for kind, patterns in _TABLE.items():
        for pattern in patterns.split():
            directory = pattern
            while is_pattern(directory):
                directory = directory.rpartition("/")[0]
            places.append(SystemPlace(kind, directory, pattern.removeprefix(directory)))
    return places


def innermost(places: Iterable[SystemPlace], path: str) -> SystemPlace | None:
    """Find the place that a path lies within. Of several, the nearest decides what it is."""
    around = (place for place in places if place.has(path))
    return max(around, key=_nearness, default=None)


def _nearness(place: SystemPlace) -> tuple[int, bool, bool]:
    return str(place).count("/"), place.kind == "offered", place.is_unreadable


def reached(
    places: list[SystemPlace], path: str, is_writable: bool, namespace: str | None = None
) -> SystemPlace | None:
    """Find a place that a bind of this path, for a pod of this namespace, must not reach."""
    around = innermost(places, path)
    if around and (around.kind == "offered" or _is_claim_of(namespace, around, path)):
        around = None
    counted = (one for one in places if one.kind not in ("keys", "offered"))
    held = (one for one in counted if is_within(one.directory, path))
    touched = [*filter(None, [around]), *held]
    unreadable = (place for place in touched if place.is_unreadable)
    return next(unreadable, touched[0] if touched and is_writable else None)


def _is_claim_of(namespace: str | None, place: SystemPlace, path: str) -> bool:
    """Test a volume's name, which has a random uid and mostly its namespace too."""
    name = path.removeprefix(place.directory).lstrip("/").partition("/")[0]
    if place.kind != "claims" or not name:
        return False
    if namespace is None or name == namespace:
        return True
    if name.startswith("pvc-"):  # pvc-UID_NAMESPACE_CLAIM, or only pvc-UID
        return name.split("_")[1:2] in ([], [namespace])
    return name.startswith(f"{namespace}-") and "-pvc-" in name  # NAMESPACE-CLAIM-pvc-UID
