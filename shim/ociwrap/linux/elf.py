"""Reads a library's SONAME and notes. pyelftools would take longer to import than all of `create`.

The file may come from an image, so every read is bounded.
"""

import _struct
import posix

_HEADER_SIZE = 64
_SEGMENT, _DYNAMIC_ENTRY = _struct.Struct("<I4xQQ8xQ16x"), _struct.Struct("<QQ")
_SECTION_SIZE = 64
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_NULL, _DT_STRTAB, _DT_SONAME = 0, 5, 14
_ET_DYN = 3
_MACHINES = {"x86_64": 62, "aarch64": 183, "ppc64le": 21}
_LARGEST_READ = 1 << 16
_LARGEST_OFFSET = 1 << 62


def read_soname(path: str) -> str | None:
    fd = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK)
    try:
        return soname(fd, path.rpartition("/")[2])
    finally:
        posix.close(fd)


def soname(fd: int, file_name: str) -> str | None:
    """Return the name to load a library by, or None unless it is 64-bit little-endian ELF."""
    header = _header(fd)
    if not header:
        return None
    name = _dynamic_soname(fd, header).decode(errors="replace")
    is_file_name = name.isprintable() and "/" not in name and name not in ("", ".", "..")
    return name if is_file_name else file_name


def is_library_for(fd: int, machine: str) -> bool:
    """An image may have another architecture's libraries too, to build for it."""
    header = _header(fd)
    return _number(header, 16, 2) == _ET_DYN and _number(header, 18, 2) == _MACHINES.get(machine)


def interpreter(fd: int) -> str | None:
    """Return the path of the loader that a program names."""
    found = [(at, size) for kind, at, _, size in _segments(fd, _header(fd)) if kind == _PT_INTERP]
    return _read(fd, *found[0]).partition(b"\0")[0].decode(errors="replace") if found else None


def note(fd: int, section_name: bytes) -> tuple[bytes, bytes] | None:
    """Return the owner and the content of the first note in a section."""
    header = _header(fd)
    table = _read(fd, _number(header, 40), _number(header, 60, 2) * _SECTION_SIZE)
    sections = [table[at : at + _SECTION_SIZE] for at in range(0, len(table), _SECTION_SIZE)]

    def content(section: bytes) -> bytes:
        return _read(fd, _number(section, 24), _number(section, 32))

    names = b"".join(map(content, sections[_number(header, 62, 2) :][:1]))
    for section in sections:
        if names.startswith(section_name + b"\0", _number(section, 0, 4)):
            data, alignment = content(section), max(_number(section, 48), 4)
            owner_size, size = _number(data, 0, 4), _number(data, 4, 4)
            start = 12 + -(-owner_size // alignment) * alignment
            return data[12 : 12 + owner_size].strip(b"\0"), data[start : start + size].strip(b"\0")
    return None


def _header(fd: int) -> bytes:
    header = _read(fd, 0, _HEADER_SIZE)
    return header if len(header) == _HEADER_SIZE and header.startswith(b"\x7fELF\x02\x01") else b""


def _read(fd: int, offset: int, size: int) -> bytes:
    return posix.pread(fd, min(size, _LARGEST_READ), min(offset, _LARGEST_OFFSET))


def _number(data: bytes, offset: int, size: int = 8) -> int:
    return int.from_bytes(data[offset : offset + size], "little")


def _segments(fd: int, header: bytes) -> list[tuple[int, ...]]:
    """List each as its type, file offset, address and size."""
    table = _read(fd, _number(header, 32), _number(header, 56, 2) * _SEGMENT.size)
    return _rows(_SEGMENT, table)


def _rows(form: _struct.Struct, table: bytes) -> list[tuple[int, ...]]:
    """A file that is cut short may end within a row."""
    return list(form.iter_unpack(table[: len(table) - len(table) % form.size]))


def _dynamic_soname(fd: int, header: bytes) -> bytes:
    segments = _segments(fd, header)
    found = [(at, size) for kind, at, _, size in segments if kind == _PT_DYNAMIC]
    dynamic = _read(fd, *found[0]) if found else b""
    entries: dict[int, int] = {}
    for tag, value in _rows(_DYNAMIC_ENTRY, dynamic):
        if tag == _DT_NULL:
            break
        entries[tag] = value
    if _DT_SONAME in entries and _DT_STRTAB in entries:
        wanted = entries[_DT_STRTAB] + entries[_DT_SONAME]
        for kind, offset, address, size in segments:
            if kind == _PT_LOAD and address <= wanted < address + size:
                return _read(fd, offset + wanted - address, 255).partition(b"\0")[0]
    return b""
