"""`doctor`: whether anyone but root can change what root will run or obey."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import ociwrap
from ociwrap.base.call import variable
from ociwrap.doctor.diagnosis import Diagnosis, error, ok
from ociwrap.install.program import launcher, stable_program
from ociwrap.policy.names import CONFIG_DIRECTORY
from ociwrap.policy.types import Policy

_MOST_SHOWN = 10


def check_permissions(policies: list[Policy], programs: Iterable[str]) -> Iterator[Diagnosis]:
    python = launcher().with_name("_ociwrap_python")
    named: list[Path | str] = [launcher(), python, sys.executable, *programs]
    # Whole directories count, since Python may import anything in its own.
    trees: list[Path | str | None] = [Path(ociwrap.__file__).parent, *sys.path]
    trees += [CONFIG_DIRECTORY, variable("OCIWRAP_STATE_DIR")]
    trees.append(stable_program().parent.with_name("agents"))  # it says which pod is not judged
    for policy in policies:
        named += [source["path"] for source in policy["sources"]]
        named += [path for kind, path in policy["trusted"] if kind in ("file", "hook")]
        trees += [path for kind, path in policy["trusted"] if kind == "directory"]
    paths = {part for path in (*named, *filter(None, trees)) for part in _way_to(Path(path))}
    paths |= {path for tree in filter(None, trees) for path in _below(Path(tree))}
    exposed = sorted(filter(_is_exposed, paths))
    outermost = [path for path in exposed if not any(parent in exposed for parent in path.parents)]
    for path in outermost[:_MOST_SHOWN]:
        remedy = f"chown root {path}; chmod go-w {path}"
        yield error("permissions", f"someone other than root can change {path}", remedy)
    if not exposed:
        yield ok("permissions", f"only root can change any of {len(paths)} paths")


def _way_to(path: Path, links_left: int = 40) -> Iterator[Path]:
    """Yield a path, and every directory and link that is passed on the way to it."""
    for part in (path, *path.parents):
        yield part
        if links_left and part.is_symlink():
            yield from _way_to(part.parent.resolve() / part.readlink(), links_left - 1)


def _below(tree: Path) -> Iterator[Path]:
    for directory, directories, names in os.walk(tree):
        yield from (Path(directory, name) for name in (*directories, *names))


def _is_exposed(path: Path) -> bool:
    try:
        status = path.lstat()
    except OSError:
        return False
    if stat.S_ISLNK(status.st_mode):
        return False  # only its directory's owner can replace it
    writers = status.st_mode & (0o002 | (0o020 if status.st_gid else 0))
    is_sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
    return status.st_uid != 0 or bool(writers and not is_sticky)
