"""The fields of the OCI runtime specification 1.3, with the Go types that runc gives them.

A dict is a structure, a one-item list an array, a range an integer, and a tuple the strings that
are allowed. `object` is anything. A "!" ends the name of a field that has to be there.
"""

from __future__ import annotations

from ociwrap.linux.devices import LARGEST_MAJOR, LARGEST_MINOR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final


class Map:
    """An object whose keys are data, and so are not folded."""

    def __init__(self, value: object) -> None:
        self.value = value


_U16, _U32, _U64 = range(1 << 16), range(1 << 32), range(1 << 64)
_I32, _I64 = range(-(1 << 31), 1 << 31), range(-(1 << 63), 1 << 63)
_STRINGS = [str]
_ACCESS = (
    *("r", "w", "m", "rw", "rm", "wr", "wm", "mr", "mw"),
    *("rwm", "rmw", "wrm", "wmr", "mrw", "mwr"),
)
_ID_MAPPINGS = [{"containerID": _U32, "hostID": _U32, "size": _U32}]
_HOOKS = [{"path": str, "args": _STRINGS, "env": _STRINGS, "timeout": _I64}]
_THROTTLES = [{"major": _I64, "minor": _I64, "rate": _U64}]

CAPABILITY_SETS: Final = ("bounding", "effective", "inheritable", "permitted", "ambient")
HOOK_STAGES: Final = (
    "prestart",
    "createRuntime",
    "createContainer",
    "startContainer",
    "poststart",
    "poststop",
)

PROCESS = {
    "terminal": bool,
    "consoleSize": {"height": _U64, "width": _U64},
    "user": {"uid": _U32, "gid": _U32, "umask": _U32, "additionalGids": [_U32], "username": str},
    "args": _STRINGS,
    "commandLine": str,
    "env": _STRINGS,
    "cwd": str,
    "capabilities": dict.fromkeys(CAPABILITY_SETS, _STRINGS),
    "rlimits": [{"type!": str, "hard": _U64, "soft": _U64}],
    "noNewPrivileges": bool,
    "apparmorProfile": str,
    "oomScoreAdj": _I64,
    "scheduler": {
        "policy": str,
        "nice": _I32,
        "priority": _I32,
        "flags": _STRINGS,
        "runtime": _U64,
        "deadline": _U64,
        "period": _U64,
    },
    "selinuxLabel": str,
    "ioPriority": {"class": str, "priority": _I64},
    "execCPUAffinity": {"initial": str, "final": str},
}

RESOURCES = {
    "devices": [
        {
            "allow": bool,
            "type": ("a", "b", "c", ""),
            "major": range(-1, LARGEST_MAJOR + 1),
            "minor": range(-1, LARGEST_MINOR + 1),
            "access!": _ACCESS,
        }
    ],
    "memory": {
        "limit": _I64,
        "reservation": _I64,
        "swap": _I64,
        "kernel": _I64,
        "kernelTCP": _I64,
        "swappiness": _U64,
        "disableOOMKiller": bool,
        "useHierarchy": bool,
        "checkBeforeUpdate": bool,
    },
    "cpu": {
        "shares": _U64,
        "quota": _I64,
        "burst": _U64,
        "period": _U64,
        "realtimeRuntime": _I64,
        "realtimePeriod": _U64,
        "cpus": str,
        "mems": str,
        "idle": _I64,
    },
    "pids": {"limit": _I64},
    "blockIO": {
        "weight": _U16,
        "leafWeight": _U16,
        "weightDevice": [{"major": _I64, "minor": _I64, "weight": _U16, "leafWeight": _U16}],
        "throttleReadBpsDevice": _THROTTLES,
        "throttleWriteBpsDevice": _THROTTLES,
        "throttleReadIOPSDevice": _THROTTLES,
        "throttleWriteIOPSDevice": _THROTTLES,
    },
    "hugepageLimits": [{"pageSize": str, "limit": _U64}],
    "network": {"classID": _U32, "priorities": [{"name": str, "priority": _U32}]},
    "rdma": Map({"hcaHandles": _U32, "hcaObjects": _U32}),
    "unified": Map(str),
}

SECCOMP = {
    "defaultAction": str,
    "defaultErrnoRet": _U64,
    "architectures": _STRINGS,
    "flags": _STRINGS,
    "listenerPath": str,
    "listenerMetadata": str,
    "syscalls": [
        {
            "names": _STRINGS,
            "action": str,
            "errnoRet": _U64,
            "args": [{"index": _U64, "value": _U64, "valueTwo": _U64, "op": str}],
        }
    ],
}

INTEL_RDT = {
    "closID": str,
    "schemata": _STRINGS,
    "l3CacheSchema": str,
    "memBwSchema": str,
    "enableMonitoring": bool,
    "enableCMT": bool,  # until 1.2
    "enableMBM": bool,  # until 1.2
}

_LINUX = {
    "uidMappings": _ID_MAPPINGS,
    "gidMappings": _ID_MAPPINGS,
    "sysctl": Map(str),
    "resources": RESOURCES,
    "cgroupsPath": str,
    "namespaces": [
        {"type!": ("pid", "network", "mount", "ipc", "uts", "user", "cgroup", "time"), "path": str}
    ],
    "devices": [
        {
            "path!": str,
            "type!": ("c", "u", "b", "p"),
            "major": range(LARGEST_MAJOR + 1),
            "minor": range(LARGEST_MINOR + 1),
            "fileMode": _U32,
            "uid": _U32,
            "gid": _U32,
        }
    ],
    "netDevices": Map({"name": str}),
    "seccomp": SECCOMP,
    "rootfsPropagation": str,
    "maskedPaths": _STRINGS,
    "readonlyPaths": _STRINGS,
    "mountLabel": str,
    "intelRdt": INTEL_RDT,
    "memoryPolicy": {"mode": str, "nodes": str, "flags": _STRINGS},
    "personality": {"domain": str, "flags": _STRINGS},
    "timeOffsets": Map({"secs": _I64, "nanosecs": _U32}),
}

CONFIG = {
    "ociVersion": str,
    "process": PROCESS,
    "root": {"path": str, "readonly": bool},
    "hostname": str,
    "domainname": str,
    "mounts": [
        {
            "destination!": str,
            "type": str,
            "source": str,
            "options": _STRINGS,
            "uidMappings": _ID_MAPPINGS,
            "gidMappings": _ID_MAPPINGS,
        }
    ],
    "hooks": dict.fromkeys(HOOK_STAGES, _HOOKS),
    "annotations": Map(str),
    "linux": _LINUX,
    # No Linux runtime acts on these.
    **dict.fromkeys(("solaris", "windows", "vm", "zos", "freebsd"), Map(object)),
}
