"""Typed calls into the cffi extension. native/extension/*.h explains each. They raise OSError."""

import _stat
import posix

from ociwrap.linux._native import ffi, lib
from ociwrap.linux.devices import Devices

_MOST_PROGRAMS = 64
_INSTRUCTION_SIZE = 8


def open_in_root(root_fd: int, path: str, flags: int, on_one_mount: bool = False) -> int:
    """Open a path of an image. Its links resolve as in the container, never to the host."""
    return _checked(lib.ociwrap_open_in_root(root_fd, _encode(path), flags, on_one_mount), path)


def make_node(directory_fd: int, name: str, device: Devices, mode: int, uid: int, gid: int) -> None:
    kind, *numbers = _identity(device)
    result = lib.ociwrap_make_node(directory_fd, _encode(name), kind | mode, *numbers, uid, gid)
    _checked(result, name)


def remove_node(directory_fd: int, name: str, device: Devices) -> None:
    _checked(lib.ociwrap_remove_node(directory_fd, _encode(name), *_identity(device)), name)


def bind_node(host_path: str, namespace_fd: int, directory_fd: int, name: str) -> None:
    owner = posix.fstat(directory_fd)
    place = namespace_fd, directory_fd, _encode(name)
    _checked(lib.ociwrap_bind_node(_encode(host_path), *place, owner.st_uid, owner.st_gid), name)


def resize_tmpfs(path: str, size: int) -> None:
    _checked(lib.ociwrap_resize_tmpfs(_encode(path), size), path)


def join_namespace(namespace_fd: int) -> None:
    _checked(lib.ociwrap_join_namespace(namespace_fd), "setns")


def write_files(directory_fd: int, writes: list[tuple[str, str]]) -> list[int]:
    """Write each pair of a file name and a value. Return an errno, or zero, for each."""
    names = [ffi.new("char[]", _encode(name)) for name, _ in writes]
    values = [ffi.new("char[]", _encode(value)) for _, value in writes]
    errors = ffi.new("int[]", len(writes))
    lib.ociwrap_write_files(directory_fd, len(writes), names, values, errors)
    return list(errors)


def probe_devices(procs_fd: int, devices: list[Devices]) -> list[str]:
    """Find the access that a cgroup allows to each device, as the letters r and w."""
    probes = ffi.new("struct ociwrap_device[]", [(*_identity(device), 0) for device in devices])
    _checked(lib.ociwrap_probe_devices(procs_fd, probes, len(devices)), "the device probe")
    letters = {"r": posix.R_OK, "w": posix.W_OK}
    return ["".join(one for one, bit in letters.items() if probe.access & bit) for probe in probes]


def load_device_program(instructions: bytes) -> int:
    count = len(instructions) // _INSTRUCTION_SIZE
    return _checked(lib.ociwrap_load_device_program(instructions, count), "the device program")


def pinned_program(path: str) -> int:
    return _checked(lib.ociwrap_pinned_program(_encode(path)), path)


def pin_program(program_fd: int, path: str) -> None:
    _checked(lib.ociwrap_pin_program(program_fd, _encode(path)), path)


def attached_device_programs(cgroup_fd: int) -> list[int]:
    fds = ffi.new("int[]", _MOST_PROGRAMS)
    count = lib.ociwrap_attached_device_programs(cgroup_fd, fds, _MOST_PROGRAMS)
    return list(fds)[: _checked(count, "the device programs")]


def replace_device_programs(cgroup_fd: int, program_fds: list[int]) -> None:
    result = lib.ociwrap_replace_device_programs(cgroup_fd, program_fds, len(program_fds))
    _checked(result, "the device programs")


def _identity(device: Devices) -> tuple[int, int, int]:
    return _stat.S_IFCHR if device.kind == "c" else _stat.S_IFBLK, device.major, device.minor


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _checked(result: int, subject: str) -> int:
    if result < 0:
        raise OSError(-result, posix.strerror(-result), subject)
    return result
