"""Changes to the machine's files, gathered first so that a dry run can show them."""

import difflib
import errno
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from ociwrap.base import files
from ociwrap.base.errors import Failure, cause_of
from ociwrap.install.daemons import Rejection

_BACKUP = ".before-ociwrap"
_HANDLER = re.compile(r"""ociwrap[^/\s]*["']""")  # the end of a program's path, or of our import


def read_text(path: Path) -> str | None:
    """Read a file with its line endings and byte-order mark intact, or None if it is missing."""
    try:
        return files.read_file(str(path))[0].decode()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Failure(f"cannot read {path}: {cause_of(error)}") from None
    except UnicodeDecodeError:
        raise Failure(f"{path} is not valid UTF-8; save it as UTF-8") from None


def is_read_only(path: Path) -> bool:
    """Say whether a file is on a read-only filesystem, or would be if it were made."""
    path = path.resolve()
    existing = next(one for one in (path, *path.parents) if one.exists())
    return bool(os.statvfs(existing).f_flag & os.ST_RDONLY)


def backup_of(path: Path) -> Path:
    return path.with_name(path.name + _BACKUP)


@dataclass
class Changes:
    texts: dict[Path, str | None] = field(default_factory=dict)  # None removes the file
    links: dict[Path, Path | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Each asks the engine, and raises a Failure: about a copy, and about the written files.
    rehearse: Callable[[], None] = lambda: None
    verify: Callable[[], None] = lambda: None
    engine: str = ""  # the one that they ask, as messages name it
    if_read_only: str | None = None  # the remedy if a file is on a read-only filesystem

    def __bool__(self) -> bool:
        return bool(self.texts or self.links)

    def note(self, text: str | None) -> None:
        self.notes += [text] if text and text not in self.notes else []

    def text_of(self, path: Path) -> str | None:
        """Read a file as it will be."""
        return self.texts[path] if path in self.texts else read_text(path)

    def write(self, path: Path, text: str | None) -> None:
        self.texts.pop(path, None)
        if text != read_text(path):
            self.texts[path] = text

    def edit(self, path: Path, text: str) -> None:
        """Plan to write an engine's file, with a backup from before ociwrap was in it."""
        before = read_text(path)
        is_backed_up = backup_of(path).exists() and _HANDLER.search(before or "")
        if before not in (None, text) and not is_backed_up:
            self.write(backup_of(path), before)
        self.write(path, text)

    def link(self, path: Path, target: Path) -> None:
        if path.exists() and not path.is_symlink():
            raise Failure(f"{path} is in the way of a link to {target}; move it")
        if not path.is_symlink() or path.readlink() != target:
            self.links[path] = target

    def describe(self, with_diff: bool) -> list[str]:
        lines = [
            f"link {p} to {target}" if target else f"remove {p}" for p, target in self.links.items()
        ]
        for path, text in self.texts.items():
            lines.append(f"{'remove' if text is None else 'write'} {path}")
            if with_diff and not path.name.endswith(_BACKUP):
                before, after = (part.splitlines() for part in (read_text(path) or "", text or ""))
                lines += list(difflib.unified_diff(before, after, lineterm="", n=1))[2:]
        return lines

    def try_on_a_copy(self) -> None:
        self._ask_engine(self.rehearse, "nothing was changed")

    def _ask_engine(self, check: Callable[[], None], outcome: str) -> None:
        try:
            check()
        except Rejection as said:
            raise Failure(f"{outcome}: {self.engine} rejects the new config: {said}") from None
        except Failure as failure:
            raise Failure(f"{outcome}: {failure}") from None

    def carry_out(self) -> None:
        """Make the changes in order and verify them. If anything fails, put every file back."""
        os.umask(0o022)
        with ExitStack() as undo:
            try:
                for path, target in self.links.items():
                    earlier = path.readlink() if path.is_symlink() else None
                    replace_link(path, target)
                    undo.callback(replace_link, path, earlier)
                for path, text in self.texts.items():
                    _write(path, text, undo)
            except OSError as error:
                raise self.failure_to_write(path, error) from None
            self._ask_engine(self.verify, "every file was put back")
            undo.pop_all()

    def failure_to_write(self, path: Path, error: OSError) -> Failure:
        if error.errno == errno.EROFS and self.if_read_only and path not in self.links:
            return Failure(f"cannot write {path}: {error.strerror}; {self.if_read_only}")
        return Failure(f"cannot write {path}: {cause_of(error)}")


def replace_link(path: Path, target: Path | None) -> None:
    if target is None:
        path.unlink()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.symlink_to(target)
    temporary.replace(path)


def _write(path: Path, text: str | None, undo: ExitStack) -> None:
    if text is None and path.is_symlink():  # the link goes, and not the file that it leads to
        target = path.readlink()
        path.unlink()
        undo.callback(replace_link, path, target)
        return
    path = path.resolve()  # a config that is a link stays one
    for directory in reversed([parent for parent in path.parents if not parent.exists()]):
        directory.mkdir()
        undo.callback(directory.rmdir)
    earlier = (path.read_bytes(), path.stat()) if path.exists() else None
    model = path.with_name(path.name.removesuffix(_BACKUP))
    like = model.stat() if model.exists() else None
    if text is None:
        path.unlink()
    else:
        files.write_atomically(str(path), text.encode(), like)
        if not like:
            path.chmod(0o644)
    undo.callback(_put_back, path, earlier)


def _put_back(path: Path, earlier: tuple[bytes, os.stat_result] | None) -> None:
    if earlier is None:
        path.unlink()
        return
    data, status = earlier
    files.write_atomically(str(path), data, status)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # or the engine would seem behind
