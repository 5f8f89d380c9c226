"""The host's mounts, from /proc/self/mountinfo. Nothing here touches a mount, which could hang."""

from ociwrap.base.lean import clean_path, is_within

_ESCAPES = {ord(char): f"\\{ord(char):03o}" for char in " \t\n\\"}
_ID, _PARENT, _FILESYSTEM, _POINT = 0, 1, 2, 4


class HostMount:
    __slots__ = ("filesystem", "is_read_only", "point", "root", "type")

    def __init__(self, row: list[str]) -> None:
        _, _, self.filesystem, root, point, rest = row
        self.root = _unescape(root).removesuffix("//deleted")
        self.point = _unescape(point)
        self.is_read_only = rest.startswith("ro")
        self.type = rest.partition(" - ")[2].partition(" ")[0]


class MountTable:
    """A node has thousands of mounts, so a row is parsed only when it is asked for."""

    def __init__(self, text: str) -> None:
        self._text = text
        rows = [line.split(" ", 5) for line in text.split("\n") if line]
        known = {row[_ID] for row in rows}
        # Each row by its parent and its point. The outermost has no parent in this table.
        self._rows = {
            (row[_PARENT] if row[_ID] != row[_PARENT] in known else "", row[_POINT]): row
            for row in rows
        }

    def holder(self, path: str) -> HostMount | None:
        """Find the mount that a real path is on."""
        row = self._resolve(path.translate(_ESCAPES))
        return HostMount(row) if row else None

    def below(self, directory: str) -> list[HostMount]:
        """List the mounts below a real path, but for those that another one hides."""
        prefix = directory.rstrip("/").translate(_ESCAPES) + "/"
        if f" {prefix}" not in self._text:
            return []
        points = {point for _, point in self._rows if point.startswith(prefix) and point != "/"}
        found = ((point, self._resolve(point)) for point in sorted(points))
        return [HostMount(row) for point, row in found if row and row[_POINT] == point]

    def other_names(self, point: str) -> list[str]:
        """List the other paths that reach the files that are bound at a mount point."""
        bound = self.holder(point)
        if not bound or bound.point != point:
            return []
        related = (row for row in self._rows.values() if row[_FILESYSTEM] == bound.filesystem)
        visible = (HostMount(row) for row in related if self._resolve(row[_POINT]) is row)
        above = (m for m in visible if m.point != point and is_within(bound.root, m.root))
        return [clean_path(f"{m.point}/{bound.root.removeprefix(m.root)}") for m in above]

    def _resolve(self, escaped: str) -> list[str] | None:
        """Walk a path as the kernel does, crossing into each mount on the way."""
        row, walked = self._rows.get(("", "/")), ""  # even if something is mounted over it
        for part in escaped.split("/")[1:] if escaped != "/" else ():
            walked += f"/{part}"
            while above := self._rows.get((row[_ID] if row else "", walked)):
                row = above
        return row


def _unescape(field: str) -> str:
    first, *rest = field.split("\\")
    return first + "".join(chr(int(part[:3], 8)) + part[3:] for part in rest)
