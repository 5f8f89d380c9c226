"""Reads a library's SONAME. pyelftools would take longer to import than all of `create`."""

import posix

_HEADER_SIZE = 64
_SEGMENT_SIZE = 56
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_NULL, _DT_STRTAB, _DT_SONAME = 0, 5, 14
_LARGEST_READ = 1 << 16
_LARGEST_OFFSET = 1 << 62


def read_soname(path: str) -> str | None:
    """The name to load a library by; None unless it is 64-bit little-endian ELF."""
    fd = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK)
    try:
        header = _read(fd, 0, _HEADER_SIZE)
        if len(header) < _HEADER_SIZE or not header.startswith(b"\x7fELF\x02\x01"):
            return None
        name = _soname(fd, header).decode(errors="replace")
    finally:
        posix.close(fd)
    is_file_name = name.isprintable() and "/" not in name and name not in ("", ".", "..")
    return name if is_file_name else path.rpartition("/")[2]


def _read(fd: int, offset: int, size: int) -> bytes:
    return posix.pread(fd, min(size, _LARGEST_READ), min(offset, _LARGEST_OFFSET))


def _number(data: bytes, offset: int, size: int = 8) -> int:
    return int.from_bytes(data[offset : offset + size], "little")


def _soname(fd: int, header: bytes) -> bytes:
    table = _read(fd, _number(header, 32), _number(header, 56, 2) * _SEGMENT_SIZE)
    # Each as type, file offset, address and size.
    segments = [
        (_number(table, at, 4), *(_number(table, at + field) for field in (8, 16, 32)))
        for at in range(0, len(table), _SEGMENT_SIZE)
    ]
    dynamic = b"".join(_read(fd, at, size) for kind, at, _, size in segments if kind == _PT_DYNAMIC)
    entries: dict[int, int] = {}
    for at in range(0, len(dynamic), 16):
        tag = _number(dynamic, at)
        if tag == _DT_NULL:
            break
        entries[tag] = _number(dynamic, at + 8)
    if _DT_SONAME in entries and _DT_STRTAB in entries:
        wanted = entries[_DT_STRTAB] + entries[_DT_SONAME]
        for kind, offset, address, size in segments:
            if kind == _PT_LOAD and address <= wanted < address + size:
                return _read(fd, offset + wanted - address, 255).partition(b"\0")[0]
    return b""
