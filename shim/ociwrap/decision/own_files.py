"""Which binds are the files that the engine and the kubelet keep for this container or its pod.

A pod's author can learn the pod's uid and the sandbox's id, and can have a path of any name made on
the node, by a subPath. So a name proves nothing. It must be just what the engine or the kubelet
would bind, and lie in their own directory.
"""

from __future__ import annotations

from ociwrap.base.lean import is_within, through_var_run
from ociwrap.decision.exposure import SUBPATHS, exposed_by
from ociwrap.oci.access import is_bind, items, lookup, root_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ociwrap.decision.case import Case
    from ociwrap.decision.exposure import Place
    from ociwrap.oci.types import Mount

# Engines' ids are long and random. A short one, such as "etc", could be any directory's name.
SHORTEST_ID = 32
# What containers that share namespaces get from the directory of the first of them.
SHARED_FILES = ("hostname", "hosts", "resolv.conf", "shm", "mounts/shm", ".containerenv")
# In a path that an engine has made, its own directory is what comes before one of these.
_ENGINES_FOLDERS = (
    *("/io.containerd.", "/overlay-containers/", "/vfs-containers/", "/btrfs-containers/"),
    *("/zfs-containers/", "/rootfs/overlay", "/overlay/", "/overlay2/", "/vfs/dir/"),
    *("/btrfs/subvolumes/", "/zfs/graph/"),
)
# How many more parts a path has that the kubelet binds, by its first in the pod's directory.
_DEPTHS = {"etc-hosts": 0, "containers": 2, "volumes": 2, "volume-subpaths": 3}


def uid_of_pod(case: Case) -> str:
    """Under cri-dockerd only its cgroup has it: kubepods/QOS/podUID, or a slice of that name."""
    below = (lookup(case.spec, "linux.cgroupsPath") or "").partition("kubepods")[2]
    named = below.partition("pod")[2].partition("/")[0].partition(".")[0]
    return case.subject.pod_uid or named.replace("_", "-")


def is_in_pod(case: Case) -> bool:
    """Whether the container is a pod's, even under an engine that does not say whose."""
    return bool(case.subject.namespace or (case.settings["kubernetes"] and uid_of_pod(case)))


class OwnFiles:
    def __init__(self, case: Case, pod_uid: str = "") -> None:
        self._case = case
        uid = pod_uid or case.subject.pod_uid
        self._pod = f"/pods/{uid}/" if len(uid) >= SHORTEST_ID else ""
        sources = (m.get("source") or "" for m in filter(is_bind, items(case.spec, "mounts")))
        self.kubelets = {one.partition(self._pod)[0] for one in sources if self._is_shaped(one)}

    def has(self, mount: Mount) -> bool:
        """Test whether a bind is of the container's or its pod's own files. Raises Unreadable."""
        source, place = mount.get("source") or "", exposed_by(self._case, mount)[0]
        return self._is_kubelets(source, place) or self.is_engines(source, place.real)

    def _is_shaped(self, source: str) -> bool:
        """Nothing deeper counts, since a pod can put links into its own volumes."""
        if not self._pod:
            return False
        first, *rest = source.partition(self._pod)[2].split("/")
        if first == "volumes" and rest[:1] == ["kubernetes.io~csi"]:
            return rest[2:] == ["mount"]
        return _DEPTHS.get(first) == len(rest) and ".." not in rest

    def _is_kubelets(self, source: str, place: Place) -> bool:
        # Every container has a termination log in the real directory. So a second one is forged.
        if len(self.kubelets) != 1 or not self._is_shaped(source):
            return False
        below = self._pod + source.partition(self._pod)[2]
        if not place.real.endswith(below):
            return False
        is_bound = place.host_mount is not None and place.host_mount.point == place.real
        if not (SUBPATHS in below and is_bound):
            return True
        volumes = f"{place.real.removesuffix(below)}{self._pod}volumes/"
        return any(name.startswith(volumes) for name in place.names)

    def is_engines(self, source: str, real: str) -> bool:
        """Test whether the engine made a file, such as /etc/hostname, for this container or pod."""
        own, sandbox = self._case.host.container_id, self._case.subject.sandbox_id
        # The engine fixes a container's sources before anyone else learns its id.
        if len(own) >= SHORTEST_ID and f"/{own}/" in source and f"/{own}/" in real:
            return True
        before, is_named, below = source.partition(f"/{sandbox}/")
        if len(sandbox) < SHORTEST_ID or not (is_named and real.endswith(is_named + below)):
            return False
        is_image = before.endswith("/image-volumes") and ".." not in below
        if not (is_image or below.removeprefix("userdata/") in SHARED_FILES):
            return False
        if not _engines_directory(self._case.host.bundle):  # a copy, which says nothing of that
            return True
        return any(
            is_within(through_var_run(source), one) for one in engine_directories(self._case)
        )


def engine_directories(case: Case) -> Iterator[str]:
    """Yield where the calling engine keeps its state and its containers. Raises Unreadable."""
    host = case.host

    def spellings(path: str | None) -> Iterator[str]:
        if directory := _engines_directory(path or ""):
            yield through_var_run(directory)
            yield host.real_path(directory) or directory

    yield from spellings(host.bundle)
    yield from spellings(root_path(case.spec, host.bundle))
    if "/io.containerd." in host.bundle:  # containerd links each bundle to a folder in its root
        yield from spellings(host.read_link(f"{host.bundle}/work"))


def _engines_directory(path: str) -> str:
    return next((path.rpartition(name)[0] for name in _ENGINES_FOLDERS if name in path), "")
