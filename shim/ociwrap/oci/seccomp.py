"""Reads a seccomp profile: the OCI form, or Docker's, whose conditions are resolved here."""

from __future__ import annotations

from ociwrap.base.errors import Failure
from ociwrap.base.units import leading_version
from ociwrap.oci import schema
from ociwrap.oci.reader import Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from os import uname_result
    from typing import Any

    from ociwrap.base.types import Json
    from ociwrap.oci.types import Seccomp

_OCI: Any = schema.SECCOMP
_CONDITION = {"arches": [str], "caps": [str], "minKernel": str}
# podman's profiles give each errno a name beside its number.
_DOCKER_FIELDS = {"name": str, "comment": str, "errno": str}
_ACTION_NAMES = "ALLOW ERRNO KILL KILL_PROCESS KILL_THREAD LOG NOTIFY TRACE TRAP"
_ACTIONS = tuple(f"SCMP_ACT_{name}" for name in _ACTION_NAMES.split())
_OPERATORS = tuple(f"SCMP_CMP_{name}" for name in ("NE", "LT", "LE", "EQ", "GE", "GT", "MASKED_EQ"))
_SYSCALL = _OCI["syscalls"][0]
_ARGUMENT = {key: shape for key, shape in _SYSCALL["args"][0].items() if key != "op"}
_PROFILE = {key: shape for key, shape in _OCI.items() if key != "defaultAction"} | {
    "defaultAction!": _ACTIONS,
    "defaultErrno": str,
    "archMap": [{"architecture!": str, "subArchitectures": [str]}],
    "syscalls": [
        {key: shape for key, shape in _SYSCALL.items() if key != "action"}
        | {"action!": _ACTIONS, "args": [_ARGUMENT | {"op!": _OPERATORS}]}
        | _DOCKER_FIELDS
        | {"includes": _CONDITION, "excludes": _CONDITION}
    ],
}
# From uname's word to Go's and libseccomp's.
_ARCHITECTURES = {"x86_64": ("amd64", "X86_64"), "aarch64": ("arm64", "AARCH64")}


def read_profile(path: str, read_file: Callable[[str], bytes]) -> Json:
    try:
        data = read_file(path)
    except OSError as error:
        raise Failure(
            f"cannot read {path}: {error.strerror}; put a seccomp profile there"
        ) from None
    reader = Reader(path)
    profile: Json = reader.read(data.removeprefix(b"\xef\xbb\xbf"), _PROFILE)
    if reader.unknown_fields:  # a misspelt "args" would allow the call whatever its arguments
        raise Failure(f"{path}: {reader.unknown_fields[0][0]} is no field of a profile; correct it")
    for index, name in enumerate(profile.get("architectures") or ()):
        if not name.startswith("SCMP_ARCH_"):
            raise Failure(f"{path}: architectures[{index}] must be a name such as SCMP_ARCH_X86_64")
    return profile


def resolve_profile(profile: Json, capabilities: list[str], kernel: uname_result) -> Seccomp:
    """Resolve a profile's conditions for a container with this bounding set, on this kernel."""
    machine = kernel.machine
    go_name, seccomp_name = _ARCHITECTURES.get(machine, (machine, machine.upper()))

    def tests(condition: Json) -> list[bool]:
        found = [name in capabilities for name in condition.get("caps") or ()]
        if condition.get("arches"):
            found.append(go_name in condition["arches"])
        if condition.get("minKernel"):
            found.append(leading_version(kernel.release) >= leading_version(condition["minKernel"]))
        return found

    resolved: Any = {name: value for name, value in profile.items() if name in _OCI}
    for entry in profile.get("archMap") or ():
        if entry["architecture"] == f"SCMP_ARCH_{seccomp_name}":
            others = entry.get("subArchitectures") or []
            resolved["architectures"] = [entry["architecture"], *others]
    if profile.get("syscalls"):
        resolved["syscalls"] = [
            _oci_syscall(call)
            for call in profile["syscalls"]
            if all(tests(call.get("includes") or {})) and not any(tests(call.get("excludes") or {}))
        ]
    return resolved  # type: ignore[no-any-return]


def _oci_syscall(call: Json) -> Json:
    names = (call.get("names") or []) + ([call["name"]] if call.get("name") else [])
    return {key: value for key, value in call.items() if key in _SYSCALL} | {"names": names}
