"""The spec's types, for the checker alone. schema.py is what the reader enforces at run time.

A member may also be null, which counts as absent, so read an optional one with `.get()`.
"""

from typing import Literal, Required, TypedDict

from ociwrap.base.types import Json

HookStage = Literal[
    "prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"
]
CapabilitySet = Literal["bounding", "effective", "inheritable", "permitted", "ambient"]
NamespaceKind = Literal["pid", "network", "mount", "ipc", "uts", "user", "cgroup", "time"]
DiskList = Literal[
    "weightDevice",
    "throttleReadBpsDevice",
    "throttleWriteBpsDevice",
    "throttleReadIOPSDevice",
    "throttleWriteIOPSDevice",
]
# The limits that are one value each, as paths below linux.resources.
LimitPath = Literal[
    "cpu.shares", "cpu.quota", "cpu.period", "cpu.burst", "cpu.idle", "cpu.cpus", "cpu.mems",
    "cpu.realtimeRuntime", "cpu.realtimePeriod", "memory.limit", "memory.swap",
    "memory.reservation", "memory.swappiness", "memory.disableOOMKiller", "memory.kernel",
    "memory.kernelTCP", "pids.limit", "blockIO.weight",
]  # fmt: skip


class User(TypedDict, total=False):
    uid: int
    gid: int
    umask: int
    additionalGids: list[int]
    username: str


class Capabilities(TypedDict, total=False):
    bounding: list[str]
    effective: list[str]
    inheritable: list[str]
    permitted: list[str]
    ambient: list[str]


class Rlimit(TypedDict, total=False):
    type: Required[str]
    hard: int
    soft: int


class Process(TypedDict, total=False):
    terminal: bool
    consoleSize: Json
    user: User
    args: list[str]
    commandLine: str
    env: list[str]
    cwd: str
    capabilities: Capabilities
    rlimits: list[Rlimit]
    noNewPrivileges: bool
    apparmorProfile: str
    oomScoreAdj: int
    scheduler: Json
    selinuxLabel: str
    ioPriority: Json
    execCPUAffinity: Json


class DeviceRule(TypedDict, total=False):
    allow: bool
    type: str
    major: int
    minor: int
    access: str


class Memory(TypedDict, total=False):
    limit: int
    reservation: int
    swap: int
    kernel: int
    kernelTCP: int
    swappiness: int
    disableOOMKiller: bool
    useHierarchy: bool
    checkBeforeUpdate: bool


class Cpu(TypedDict, total=False):
    shares: int
    quota: int
    burst: int
    period: int
    realtimeRuntime: int
    realtimePeriod: int
    cpus: str
    mems: str
    idle: int


class Pids(TypedDict, total=False):
    limit: int


class DiskLimit(TypedDict, total=False):
    """One disk's weight, or one of its rates."""

    major: int
    minor: int
    weight: int
    leafWeight: int
    rate: int


class BlockIo(TypedDict, total=False):
    weight: int
    leafWeight: int
    weightDevice: list[DiskLimit]
    throttleReadBpsDevice: list[DiskLimit]
    throttleWriteBpsDevice: list[DiskLimit]
    throttleReadIOPSDevice: list[DiskLimit]
    throttleWriteIOPSDevice: list[DiskLimit]


class Resources(TypedDict, total=False):
    devices: list[DeviceRule]
    memory: Memory
    cpu: Cpu
    pids: Pids
    blockIO: BlockIo
    hugepageLimits: list[Json]
    network: Json
    rdma: Json
    unified: dict[str, str]


class IdMapping(TypedDict, total=False):
    containerID: int
    hostID: int
    size: int


class Namespace(TypedDict, total=False):
    type: Required[NamespaceKind]
    path: str


class DeviceNode(TypedDict, total=False):
    path: str
    type: str
    major: int
    minor: int
    fileMode: int
    uid: int
    gid: int


class Seccomp(TypedDict, total=False):
    defaultAction: str
    defaultErrnoRet: int
    architectures: list[str]
    flags: list[str]
    listenerPath: str
    listenerMetadata: str
    syscalls: list[Json]


class IntelRdt(TypedDict, total=False):
    closID: str
    schemata: list[str]
    l3CacheSchema: str
    memBwSchema: str
    enableMonitoring: bool
    enableCMT: bool
    enableMBM: bool


class Linux(TypedDict, total=False):
    uidMappings: list[IdMapping]
    gidMappings: list[IdMapping]
    sysctl: dict[str, str]
    resources: Resources
    cgroupsPath: str
    namespaces: list[Namespace]
    devices: list[DeviceNode]
    netDevices: dict[str, Json]
    seccomp: Seccomp
    rootfsPropagation: str
    maskedPaths: list[str]
    readonlyPaths: list[str]
    mountLabel: str
    intelRdt: IntelRdt
    memoryPolicy: Json
    personality: Json
    timeOffsets: Json


class Root(TypedDict, total=False):
    path: str
    readonly: bool


class Mount(TypedDict, total=False):
    destination: Required[str]
    type: str
    source: str
    options: list[str]
    uidMappings: list[IdMapping]
    gidMappings: list[IdMapping]


class Hook(TypedDict, total=False):
    path: str
    args: list[str]
    env: list[str]
    timeout: int


class Hooks(TypedDict, total=False):
    prestart: list[Hook]
    createRuntime: list[Hook]
    createContainer: list[Hook]
    startContainer: list[Hook]
    poststart: list[Hook]
    poststop: list[Hook]


class Spec(TypedDict, total=False):
    ociVersion: str
    process: Process
    root: Root
    hostname: str
    domainname: str
    mounts: list[Mount]
    hooks: Hooks
    annotations: dict[str, str]
    linux: Linux
    solaris: Json
    windows: Json
    vm: Json
    zos: Json
    freebsd: Json
