"""A CDI file's types, for the checker alone. host/cdi_document.py enforces them at run time."""

from typing import Literal, Required, TypedDict

from ociwrap.oci.types import HookStage, IntelRdt


class CdiDeviceNode(TypedDict, total=False):
    path: Required[str]
    hostPath: str
    type: Literal["b", "c", "u", "p", ""]
    major: int
    minor: int
    fileMode: int
    permissions: str
    uid: int
    gid: int


class CdiNetDevice(TypedDict):
    hostInterfaceName: str
    name: str


class CdiMount(TypedDict, total=False):
    hostPath: Required[str]
    containerPath: Required[str]
    type: str
    options: list[str]


class CdiHook(TypedDict, total=False):
    hookName: Required[HookStage]
    path: Required[str]
    args: list[str]
    env: list[str]
    timeout: int


class CdiEdits(TypedDict, total=False):
    env: list[str]
    deviceNodes: list[CdiDeviceNode]
    netDevices: list[CdiNetDevice]
    mounts: list[CdiMount]
    hooks: list[CdiHook]
    intelRdt: IntelRdt
    additionalGids: list[int]


class CdiDevice(TypedDict, total=False):
    name: Required[str]
    annotations: dict[str, str]
    containerEdits: CdiEdits


class CdiDocument(TypedDict, total=False):
    """No field is required here, since a bad file's document is empty."""

    cdiVersion: str
    kind: str
    annotations: dict[str, str]
    devices: list[CdiDevice]
    containerEdits: CdiEdits
