"""Varied pods, each of which is one change to a plain pod or to one that meets every standard."""

from copy import deepcopy

from integration.lab.containerd import CUDA_IMAGE, IMAGE

USER_IMAGE = "lab.invalid/user:1"  # its user is 1234:1234
_MAIN = {"name": "main", "image": IMAGE, "command": ["sleep", "900"]}
_RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_OWN_NAME = {"fieldRef": {"fieldPath": "metadata.name"}}
_DROPPED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def context(**fields):
    return {"main": {"securityContext": fields}}


def pod_context(**fields):
    return {"securityContext": fields}


def adding(*names, **fields):
    return context(capabilities={"add": list(names)}, **fields)


def privileged(**fields):
    return context(privileged=True, allowPrivilegeEscalation=None, **fields)


def resources(**fields):
    return {"main": {"resources": fields}}


def volume(source, target="/m", **mount):
    mounts = [{"name": "v", "mountPath": target, **mount}]
    return {"volumes": [{"name": "v", **source}], "main": {"volumeMounts": mounts}}


def host_path(path, target="/m", kind="", **mount):
    return volume({"hostPath": {"path": path, "type": kind}}, target, **mount)


def sysctl(name, value):
    return pod_context(sysctls=[{"name": name, "value": value}])


def merged(base, change):
    """A member of None is removed."""
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return merged({}, change) if isinstance(change, dict) else change
    both = base | {key: merged(base.get(key), value) for key, value in change.items()}
    return {key: value for key, value in both.items() if value is not None}


# "main" changes that container. "init" and "second" add one, as a change of the same base.
RUNNABLE = {
    "plain": {},
    "privileged": privileged(),
    "privileged-user": privileged(runAsUser=1000, seccompProfile={"type": "RuntimeDefault"}),
    "sys-admin": adding("SYS_ADMIN", allowPrivilegeEscalation=None),
    "net-admin": adding("NET_ADMIN", "sys_ptrace"),
    "bpf": adding("BPF"),
    "low-ports": adding("NET_BIND_SERVICE"),
    "chown": adding("CHOWN"),
    "net-raw": adding("NET_RAW"),
    "prefixed-name": adding("CAP_NET_ADMIN"),
    "added-and-dropped": context(capabilities={"add": ["SYS_TIME"], "drop": ["SYS_TIME"]}),
    "drops-one": context(capabilities={"drop": ["NET_RAW"]}),
    "escalates": context(allowPrivilegeEscalation=True),
    "host-pid": {"hostPID": True},
    "host-ipc": {"hostIPC": True},
    "host-network": {"hostNetwork": True},
    "shared-pids": {"shareProcessNamespace": True, "second": {}},
    "root": context(runAsUser=0, runAsNonRoot=False),
    "root-pod": merged(pod_context(runAsUser=0), context(runAsUser=1000)),
    "ids": pod_context(runAsUser=2000, runAsGroup=3000, fsGroup=5, supplementalGroups=[4000]),
    "strict-groups": pod_context(
        runAsUser=2000, runAsGroup=3000, supplementalGroupsPolicy="Strict"
    ),
    "images-user": {"main": {"image": USER_IMAGE}, **pod_context(runAsUser=None)},
    "only-a-uid": pod_context(runAsUser=1000, runAsNonRoot=None),
    "no-seccomp": pod_context(seccompProfile=None),
    "unconfined-seccomp": context(seccompProfile={"type": "Unconfined"}),
    "own-seccomp": context(seccompProfile={"type": "Localhost", "localhostProfile": "log.json"}),
    "unconfined-apparmor": context(appArmorProfile={"type": "Unconfined"}),
    "selinux-spc": context(seLinuxOptions={"type": "spc_t"}),
    "read-only-root": context(readOnlyRootFilesystem=True),
    "safe-sysctl": sysctl("net.ipv4.tcp_keepalive_time", "60"),
    "slashed-sysctl": sysctl("net/ipv4/tcp_syncookies", "1"),
    "unsafe-sysctl": sysctl("kernel.msgmax", "4096"),
    "small": resources(limits={"cpu": "5m", "memory": "64Mi"}),
    "large": resources(limits={"cpu": 1.5, "memory": "1G"}, requests={"cpu": "10m", "memory": 1e7}),
    "pod-limits": {"resources": {"limits": {"cpu": "50m", "memory": "128M"}}},
    "own-volumes": merged(
        volume({"emptyDir": {"medium": "Memory"}}, "/dev/shm"), {"hostname": "h"}
    ),
    "config-file": volume({"configMap": {"name": "kube-root-ca.crt"}}, subPath="ca.crt"),
    "host-allowed": host_path("/run/allowed"),
    "host-etc": host_path("/etc", readOnly=True),
    "host-var-run": host_path("/var/run/allowed/", "/a/../b", readOnly=True),
    "host-sub-path": host_path("/run", subPath="allowed"),
    "host-expression": merged(
        host_path("/run", subPathExpr="$(A)/$(B)"),
        {
            "main": {
                "env": [{"name": "A", "value": "allowed"}, {"name": "B", "valueFrom": _OWN_NAME}]
            }
        },
    ),
    "host-link": host_path("/run/allowed/link"),
    "host-sys": host_path("/sys"),
    "host-sys-read-only": host_path("/sys", readOnly=True),
    "host-proc": host_path("/proc", readOnly=True),
    "host-root": host_path("/", "/host", readOnly=True, mountPropagation="HostToContainer"),
    "host-dev": host_path("/dev", "/dev"),
    "host-fuse": host_path("/dev/fuse", "/dev/fuse"),
    "host-kmsg": host_path("/dev/kmsg", "/dev/kmsg", readOnly=True),
    "host-disk": host_path("/run/disk", kind="BlockDevice"),
    "host-null": host_path("/dev/null"),
    "host-unused": {"volumes": [{"name": "v", "hostPath": {"path": "/etc"}}]},
    "bidirectional": merged(
        privileged(), host_path("/run/allowed", mountPropagation="Bidirectional")
    ),
    "init-ptrace": {"init": adding("SYS_PTRACE")["main"] | {"command": ["true"]}},
    "sidecar": {"init": {"name": "proxy", "restartPolicy": "Always"}},
    "foreign-image": {"second": {"image": CUDA_IMAGE}},
    "variables": {"main": {"env": [{"name": "TZ", "value": ""}, {"name": "LD_PRELOAD"}]}},
    "no-token": {"automountServiceAccountToken": False, "main": {"tty": True, "stdin": True}},
    "annotated": {"annotations": {"example.org/tier": "gold"}},
    "own-users": {"hostUsers": False, **pod_context(runAsUser=0, runAsNonRoot=None)},
    "unmasked-proc": {"hostUsers": False, **context(procMount="Unmasked")},
}
# These need what the lab's node lacks, so only its API server sees them.
UNRUNNABLE = {
    "all-capabilities": context(capabilities={"add": ["ALL"], "drop": None}),
    "apparmor-default": pod_context(appArmorProfile={"type": "RuntimeDefault"}),
    "apparmor-own": context(appArmorProfile={"type": "Localhost", "localhostProfile": "own"}),
    "apparmor-annotation": {
        "annotations": {"container.apparmor.security.beta.kubernetes.io/main": "unconfined"}
    },
    "selinux-level": pod_context(seLinuxOptions={"level": "s0:c1,c2"}),
    "selinux-engine": pod_context(seLinuxOptions={"type": "container_engine_t"}),
    "selinux-user": pod_context(seLinuxOptions={"user": "staff_u"}),
    "selinux-role": context(seLinuxOptions={"role": "sysadm_r"}),
    "host-unknown-device": host_path("/dev/xyz"),
    "host-port": {"main": {"ports": [{"containerPort": 80, "hostPort": 8080}]}},
    "probe-host": {"main": {"livenessProbe": {"tcpSocket": {"host": "localhost", "port": 80}}}},
    "nfs": volume({"nfs": {"server": "nfs.invalid", "path": "/"}}),
    "claim": volume({"persistentVolumeClaim": {"claimName": "data"}}),
}


def pod(name, change, is_restricted=False, **fields):
    change = dict(change)
    container = _MAIN | ({"securityContext": _DROPPED} if is_restricted else {})
    spec = {"containers": [merged(container, change.pop("main", {}))], **fields}
    for key, members in (("init", "initContainers"), ("second", "containers")):
        if key in change:
            spec.setdefault(members, []).append(merged(container | {"name": key}, change.pop(key)))
    metadata = {
        "name": name,
        "labels": {"case": name},
        "annotations": change.pop("annotations", {}),
    }
    spec = merged(spec | ({"securityContext": _RESTRICTED} if is_restricted else {}), change)
    return deepcopy({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def workload(kind, template):
    """One of the kinds whose controller makes one pod at once."""
    labels = template["metadata"]["labels"]
    spec = {"template": {"metadata": {"labels": labels}, "spec": template["spec"]}}
    if kind != "Job":
        spec["selector"] = labels if kind == "ReplicationController" else {"matchLabels": labels}
        template["spec"]["restartPolicy"] = "Always"
    version = {"Job": "batch/v1", "ReplicationController": "v1"}.get(kind, "apps/v1")
    metadata = {"name": template["metadata"]["name"]}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
