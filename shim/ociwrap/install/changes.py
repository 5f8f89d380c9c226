"""Changes to the machine's files, gathered first so that a dry run can show them."""

import difflib
import os
from dataclasses import dataclass, field
from pathlib import Path

from ociwrap.base import files
from ociwrap.base.errors import Failure, cause_of

_BACKUP = ".before-ociwrap"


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


def backup_of(path: Path) -> Path:
    return path.with_name(path.name + _BACKUP)


@dataclass
class Changes:
    texts: dict[Path, str | None] = field(default_factory=dict)  # None removes the file
    links: dict[Path, Path] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.texts or self.links)

    def write(self, path: Path, text: str | None) -> None:
        if text != read_text(path):
            self.texts[path] = text

    def edit(self, path: Path, text: str) -> None:
        """Plan to write an engine's file, with a backup of it unless there already is one."""
        before = read_text(path)
        if before not in (None, text) and not backup_of(path).exists():
            self.texts[backup_of(path)] = before
        self.write(path, text)

    def link(self, path: Path, target: Path) -> None:
        if path.exists() and not path.is_symlink():
            raise Failure(f"{path} is in the way of a link to {target}; move it")
        if not path.is_symlink() or path.readlink() != target:
            self.links[path] = target

    def describe(self, with_diff: bool) -> list[str]:
        lines = [f"link {path} to {target}" for path, target in self.links.items()]
        for path, text in self.texts.items():
            lines.append(f"{'remove' if text is None else 'write'} {path}")
            if with_diff and not path.name.endswith(_BACKUP):
                before, after = (part.splitlines() for part in (read_text(path) or "", text or ""))
                lines += list(difflib.unified_diff(before, after, lineterm="", n=1))[2:]
        return lines

    def carry_out(self) -> None:
        """Make the changes: the links and backups first, then the config that relies on them."""
        os.umask(0o022)
        try:
            for path, target in self.links.items():
                replace_link(path, target)
            for path, text in self.texts.items():
                if text is None:
                    path.unlink()
                else:
                    _write(path, text)
        except OSError as error:
            raise Failure(f"cannot write {path}: {cause_of(error)}") from None


def replace_link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.symlink_to(target)
    temporary.replace(path)


def _write(path: Path, text: str) -> None:
    path = path.resolve()  # a config that is a link stays one
    path.parent.mkdir(parents=True, exist_ok=True)
    model = path.with_name(path.name.removesuffix(_BACKUP))
    like = model.stat() if model.exists() else None
    files.write_atomically(str(path), text.encode(), like)
    if not like:
        path.chmod(0o644)
