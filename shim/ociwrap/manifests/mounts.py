"""The mounts that the kubelet and containerd give a container."""

import re
from typing import NamedTuple

from ociwrap.base.errors import shorten
from ociwrap.base.lean import clean_path, is_within
from ociwrap.manifests.fields import Field
from ociwrap.manifests.node import POD_FILES, SANDBOX_FILES, resolve
from ociwrap.manifests.pod import Container, Pod
from ociwrap.oci.access import destination, new_mount
from ociwrap.oci.types import Mount

_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount"
_PROPAGATION = {"None": "rprivate", "HostToContainer": "rslave", "Bidirectional": "rshared"}
_ALWAYS_READ_ONLY = ("configMap", "secret", "downwardAPI", "projected", "image")
_DEVICE_TYPES = {"CharDevice": "c", "BlockDevice": "b"}
_HOST_PATH_TYPES = ("Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket")
_INERT = "nosuid,noexec,nodev"
_STOCK = (
    ("/proc", "proc", _INERT),
    ("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
    ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
    ("/dev/mqueue", "mqueue", _INERT),
    ("/sys", "sysfs", f"{_INERT},ro"),
)
_CGROUPS = "/sys/fs/cgroup", "cgroup", f"{_INERT},relatime,ro"


class Placed(NamedTuple):
    """A mount, and the field that brings it about."""

    mount: Mount
    field: Field
    volume: str = ""  # the kind of its volume, as a manifest spells it
    device: str = ""  # "c" or "b", for a hostPath whose type says so
    is_whole: bool = True  # if not, the real source is somewhere below this one


def sandbox_mounts(pod: Pod) -> list[Placed]:
    options = ("rbind", "ro", "nosuid", "nodev", "noexec")
    resolver = new_mount("/etc/resolv.conf", "bind", f"{SANDBOX_FILES}/resolv.conf", options)
    return [
        *(
            Placed(_filesystem(*stock, bool(pod.privilege)), pod.privilege or pod.spec)
            for stock in _STOCK
        ),
        Placed(new_mount("/dev/shm", "bind", _shm(pod), options), pod.spec["hostIPC"]),
        Placed(resolver, pod.spec),
    ]


def container_mounts(container: Container) -> list[Placed]:
    binds = [_of_volume(container, one) for one in container.field["volumeMounts"].items()]
    taken = {destination(placed.mount) for placed in binds}
    binds += [one for one in _unasked_binds(container) if destination(one.mount) not in taken]
    binds.sort(key=lambda placed: destination(placed.mount).count("/"))
    stock = [
        placed
        for placed in _filesystems(container)
        if (target := destination(placed.mount)) not in taken
        and not ("/dev" in taken and is_within(target, "/dev"))
    ]
    return stock + binds


def _filesystems(container: Container) -> list[Placed]:
    context, is_privileged = container.context, container.is_privileged
    cause = context["privileged"] if is_privileged else context["procMount"] or container.field
    return [Placed(_filesystem(*stock, is_privileged), cause) for stock in (*_STOCK, _CGROUPS)]


def _unasked_binds(container: Container) -> list[Placed]:
    pod, own = container.pod, container.field
    mode = "ro" if container.context["readOnlyRootFilesystem"].flag() else "rw"
    log, token = own["terminationMessagePath"], pod.spec["automountServiceAccountToken"]
    log_path = clean_path(f"/{log.text() or 'dev/termination-log'}")
    binds = [
        (_TOKEN, f"{POD_FILES}/volumes/projected/kube-api-access", "ro", token),
        ("/etc/hosts", f"{POD_FILES}/etc-hosts", "rw", own),
        (log_path, f"{POD_FILES}/containers/main/termination-log", "rw", log),
        ("/etc/hostname", f"{SANDBOX_FILES}/hostname", mode, own),
        ("/etc/resolv.conf", f"{SANDBOX_FILES}/resolv.conf", mode, own),
        ("/dev/shm", _shm(pod), "rw", pod.spec["hostIPC"] or own),
    ]
    has_token = token.flag() is not False and not container.is_ephemeral
    return [
        Placed(new_mount(target, "bind", source, ("rbind", "rprivate", mode)), field)
        for target, source, mode, field in (binds if has_token else binds[1:])
    ]


def _of_volume(container: Container, asked: Field) -> Placed:
    pod, name = container.pod, asked["name"].required().text()
    volume = pod.volumes.get(name, Field(None))
    if name in pod.claim_templates:
        kind = "persistentVolumeClaim"
    elif volume:
        kinds = [key for key, field in volume.members().items() if field.is_mapping]
        kind = "hostPath" if volume["hostPath"] else next(iter(kinds), "emptyDir")
    else:
        raise asked["name"].fault(f'is "{shorten(name)}", which is not in volumes; add it there')

    source, device = f"{POD_FILES}/volumes/{kind}/{name}", ""
    if kind == "hostPath":
        source = volume[kind]["path"].required().text()
        device = _DEVICE_TYPES.get(
            volume[kind]["type"].choice(*_HOST_PATH_TYPES, *_DEVICE_TYPES), ""
        )
    below, is_whole = _sub_path(container, asked)
    if kind == "hostPath":  # a part of one of the pod's own volumes is its own as well
        source = resolve(f"/{source}/{below}")

    mode = "rw"
    if asked["readOnly"].flag() or kind in _ALWAYS_READ_ONLY or volume[kind]["readOnly"].flag():
        recursion = asked["recursiveReadOnly"].choice("Disabled", "IfPossible", "Enabled")
        mode = "ro" if recursion in ("", "Disabled") else "rro"
    propagation = _PROPAGATION[asked["mountPropagation"].choice(*_PROPAGATION) or "None"]
    target = "/" + asked["mountPath"].required().text().removeprefix("/")
    mount = new_mount(target, "bind", source, ("rbind", propagation, mode))
    return Placed(mount, asked, kind, device, is_whole)


def _sub_path(container: Container, asked: Field) -> tuple[str, bool]:
    """Return as many of its directories as are known, and whether those are all."""

    def expand(reference: re.Match[str]) -> str:
        return container.variables.get(reference[1]) or reference[0]

    if not (expression := asked["subPathExpr"].text()):
        return asked["subPath"].text(), True
    known, is_open, _ = re.sub(r"\$\((.*?)\)", expand, expression).partition("$(")
    return (known.rpartition("/")[0], False) if is_open else (known, True)


def _filesystem(target: str, kind: str, options: str, is_privileged: bool) -> Mount:
    options = options.replace(",ro", ",rw") if is_privileged else options
    return new_mount(target, kind, kind, options.split(","))


def _shm(pod: Pod) -> str:
    return "/dev/shm" if pod.has_host_ipc else f"{SANDBOX_FILES}/shm"
