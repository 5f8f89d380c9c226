"""Adds libraries to glibc's /etc/ld.so.cache, so that no ldconfig has to run against the image.

The file is a header, a table of entries in descending order of name, their strings, and perhaps
an extension. Numbers are little-endian, as on every machine that NVIDIA's driver runs on.
"""

import _struct

_OLD_MAGIC, _MAGIC = b"ld.so-1.7.0\0", b"glibc-ld.so.cache1.1"
_HEADER_SIZE, _ENTRY_SIZE, _OLD_ENTRY_SIZE = 48, 24, 12
_LITTLE_ENDIAN = 2
_EXTENSION_MAGIC, _HWCAPS_TAG = 0xEAA42174, 1
_FLAGS = {"x86_64": 0x0303, "aarch64": 0x0A03, "ppc64le": 0x0503}
_LONGEST_NAME, _LONGEST_PATH, _MOST_ENTRIES = 255, 1024, 1 << 15
_DIGITS_TO_NUL = bytes.maketrans(b"0123456789", bytes(10))
_OTHERS_TO_SPACE = b" " * 48 + b"0123456789" + b" " * 198

# Flags, the offsets of the name and of the path, an unused word, and hardware capabilities.
Entry = tuple[int, int, int, int, int]
_ENTRY = _struct.Struct("<IIIIQ")


class _Cache:
    """A parsed cache, empty if the loader would reject it. Offsets are into `strings`."""

    def __init__(self, data: bytes) -> None:
        self.entries: list[Entry] = []
        self.strings = bytearray()
        self.hwcaps: list[int] = []
        self._ranks: dict[int, bytes] = {}
        start = 0
        if data.startswith(_OLD_MAGIC):
            start = (16 + _word(data, 12) * _OLD_ENTRY_SIZE + 7) & ~7
        first = _HEADER_SIZE + _word(data, start + 20) * _ENTRY_SIZE
        if not data.startswith(_MAGIC, start) or start + first > len(data):
            return
        self.strings += data[start + first :][: _word(data, start + 24)] + b"\0"
        size = len(self.strings)
        self.entries = [
            (flags, name - first, path - first, unused, hwcap)
            for flags, name, path, unused, hwcap in _ENTRY.iter_unpack(
                data[start + _HEADER_SIZE : start + first]
            )
            if 0 <= name - first < size and 0 <= path - first < size
        ]
        self.hwcaps = [min(max(at - first, 0), size - 1) for at in _hwcaps(data, start)]

    def name(self, index: int) -> bytes:
        at = self.entries[index][1]
        return bytes(self.strings[at : at + _LONGEST_NAME].partition(b"\0")[0])

    def path(self, entry: Entry) -> str:
        end = self.strings.find(b"\0", entry[2])
        return self.strings[entry[2] : end].decode(errors="surrogateescape")

    def rank(self, index: int) -> bytes:
        """Return an entry's sort key, and keep it: the driver's names pass the same entries."""
        at = self.entries[index][1]
        if at not in self._ranks:
            self._ranks[at] = _rank(self.name(index))
        return self._ranks[at]

    def add_string(self, text: bytes, candidates: list[int]) -> int:
        """Return a string's offset. Reuse a candidate, so that a reused image does not grow."""
        for at in candidates:
            if self.strings.startswith(text + b"\0", at):
                return at
        self.strings += text + b"\0"
        return len(self.strings) - len(text) - 1

    def place_of(self, rank: bytes, low: int) -> int:
        """Find where a name goes, from `low` on. Most of the driver's follow one another."""
        high, middle = len(self.entries), low
        while low < high:
            low, high = (middle + 1, high) if self.rank(middle) > rank else (low, middle)
            middle = (low + high) // 2
        return low

    def put(self, name: bytes, path: bytes, flags: int, low: int) -> str | None:
        """Add a library, in place of the image's own of that name, whose path is returned."""
        high = low
        while high < len(self.entries) and self.name(high) == name:
            high += 1
        same = self.entries[low:high]
        earlier = [at for entry in same for at in entry[1:3]]
        ours = flags, self.add_string(name, earlier), self.add_string(path, earlier), 0, 0
        self.entries[low:high] = [ours, *(entry for entry in same if entry[0] != flags)]
        return next((self.path(entry) for entry in reversed(same) if entry[0] == flags), None)

    def encode(self) -> bytes:
        first = _HEADER_SIZE + len(self.entries) * _ENTRY_SIZE
        strings = self.strings.rstrip(b"\0") + b"\0"
        strings += bytes(-len(strings) % 4)
        extension_at = first + len(strings) if self.hwcaps else 0
        words = [len(self.entries), len(strings), _LITTLE_ENDIAN, extension_at, 0, 0, 0]
        table = [
            _ENTRY.pack(flags, name + first, path + first, unused, hwcap)
            for flags, name, path, unused, hwcap in self.entries
        ]
        extension = [_EXTENSION_MAGIC, 1, _HWCAPS_TAG, 0, extension_at + 24, 4 * len(self.hwcaps)]
        tail = _pack(extension + [at + first for at in self.hwcaps]) if self.hwcaps else b""
        return b"".join([_MAGIC, _pack(words), *table, strings, tail])


def with_libraries(
    cache: bytes, libraries: dict[str, str], machine: str, replaced: dict[str, str] | None = None
) -> bytes:
    """Return the cache with a path added for each name. `replaced` gets those that it had."""
    parsed, flags, place = _Cache(cache), _FLAGS.get(machine, 0x0003), -1
    ranked = ((_rank(name.encode(errors="surrogateescape")), name) for name in libraries)
    for rank, name in sorted(ranked, reverse=True):
        path, place = libraries[name], parsed.place_of(rank, place + 1)
        raw_name, raw_path = (text.encode(errors="surrogateescape") for text in (name, path))
        earlier = parsed.put(raw_name, raw_path, flags, place)
        if earlier and earlier != path and replaced is not None:
            replaced[name] = earlier
    return parsed.encode()


def refreshed(cache: bytes, added: dict[str, str], vanished: list[str], machine: str) -> bytes:
    """Return the cache without some paths, and with others before any of the same name."""
    parsed, flags, dropped = _Cache(cache), _FLAGS.get(machine, 0x0003), set(vanished)
    parsed.entries = [entry for entry in parsed.entries if parsed.path(entry) not in dropped]
    for name, path in added.items():
        raw_name, raw_path = (text.encode(errors="surrogateescape") for text in (name, path))
        # On a root that is used again, a string may be left from an entry that was dropped.
        name_at, path_at = (
            parsed.add_string(text, [max(parsed.strings.find(text + b"\0"), 0)])
            for text in (raw_name, raw_path)
        )
        parsed.entries.insert(parsed.place_of(_rank(raw_name), 0), (flags, name_at, path_at, 0, 0))
    return parsed.encode()


def entries_of(cache: bytes, machine: str) -> list[tuple[str, str, bool]]:
    """List each entry's name and path, and whether it is for this machine's own programs."""
    parsed, native = _Cache(cache), _FLAGS.get(machine, 0x0003)
    # One character for each byte, so that the offsets hold. Decoding each alone is much slower.
    text = parsed.strings.decode("ascii", errors="surrogateescape")
    return [
        (
            text[name : name + _LONGEST_NAME].partition("\0")[0],
            text[path : path + _LONGEST_PATH].partition("\0")[0],
            flags == native,
        )
        for flags, name, path, _, _ in parsed.entries[:_MOST_ENTRIES]
    ]


def rank_of(name: str) -> bytes:
    """Make a key by which a library's later version sorts higher."""
    return _rank(name.encode(errors="surrogateescape"))


def paths_of(cache: bytes, names: tuple[bytes, ...]) -> list[str]:
    parsed = _Cache(cache)
    return [parsed.path(e) for index, e in enumerate(parsed.entries) if parsed.name(index) in names]


def _hwcaps(data: bytes, start: int) -> list[int]:
    """List the offsets of the glibc-hwcaps directories' names, which entries refer to."""
    extension = _word(data, start + 32)
    if not extension or _word(data, extension) != _EXTENSION_MAGIC:
        return []
    first, count = extension + 8, min(_word(data, extension + 4), 8)
    for section in range(first, first + 16 * count, 16):
        if _word(data, section) == _HWCAPS_TAG:
            at, size = _word(data, section + 8), min(_word(data, section + 12), 1024)
            return [_word(data, at + offset) for offset in range(0, size, 4)]
    return []


def _rank(name: bytes) -> bytes:
    """Make glibc's sort key: a run of digits is one number, above any other character."""
    texts = (b"." + name).translate(_DIGITS_TO_NUL).split(b"\0")
    numbers = name.translate(_OTHERS_TO_SPACE).split()
    rank = b""
    for text in filter(None, texts):
        rank += text
        if numbers:
            number = numbers.pop(0).lstrip(b"0")
            rank += b"\xff%c%b" % (min(len(number), 255), number)
    return rank


def _word(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 4], "little")


def _pack(words: list[int]) -> bytes:
    return _struct.pack(f"<{len(words)}I", *words)
