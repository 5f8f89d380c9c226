"""Keeps the node's program the same as the image's."""

import filecmp
import os
import time
from contextlib import suppress
from pathlib import Path

from ociwrap.base import files
from ociwrap.base.errors import Failure, complain
from ociwrap.fleet import metrics, node, store
from ociwrap.fleet.options import Options
from ociwrap.fleet.status import Lapse
from ociwrap.fleet.store import Store
from ociwrap.install.releases import install_release, own_release

_LOOK_SECONDS = 20


class ProgramKeeper:
    def __init__(self, options: Options, kept: Store) -> None:
        self._options, self._store = options, kept
        self._source, self._release = own_release()
        self._names = [
            f"{directory}/{name}".removeprefix(str(self._source))
            for directory, _, names in os.walk(self._source)
            for name in names
        ]
        self._has_installed = False
        self._launcher: list[str] = []
        self._whole = 0  # a hash of the files' stamps, when they were last found whole
        self._next_look = 0.0

    def doubt(self) -> None:
        self._next_look = 0

    def keep(self) -> None:
        """Look at the launcher each time, and at every file now and then."""
        launcher = [f"{self._options.prefix}/bin/ociwrap"]
        if time.monotonic() < self._next_look and node.stamps(launcher) == self._launcher:
            return
        try:
            self._install()
        except (Failure, OSError) as error:
            cause = node.describe(error)
            raise Lapse("broken-program", f"cannot install the program: {cause}") from None
        self._launcher, self._next_look = node.stamps(launcher), time.monotonic() + _LOOK_SECONDS

    def _install(self) -> None:
        prefix = node.path(self._options.prefix)
        if self._has_installed and self._is_another_agents(prefix):
            return
        copy, link = prefix / "releases" / self._release, prefix / "bin/ociwrap"
        was_ours = self._store.release == self._release
        if self._store.release and link.exists() and not link.is_symlink():
            link.unlink()
        if install_release(prefix, copies_again=copy.exists() and not self._is_whole(copy)):
            complain(
                f"{'repaired' if was_ours else 'installed'} the program in {self._options.prefix}"
            )
            metrics.REPAIRS.labels("program").inc(was_ours)
        self._store.release, self._has_installed = self._release, True

    def _is_another_agents(self, prefix: Path) -> bool:
        """Agents of two handlers may share a prefix. The last to start chooses the release."""
        current = node.path(f"{self._options.prefix}/bin/ociwrap")
        name = current.parent.parent.name
        if name == self._release or not current.exists():
            return False
        own = Path(self._options.own_directory)
        others = (path.parent.name for path in prefix.glob(f"agents/*/{store.NAME}"))
        return any(
            Store.load(str(own.with_name(n))).release == name for n in others if n != own.name
        )

    def _is_whole(self, copy: Path) -> bool:
        """Compare contents only when a stamp has changed."""
        stamps = hash("".join(files.stamp_of(f"{copy}{name}") for name in self._names))
        if stamps != self._whole:
            if not all(_is_same(f"{self._source}{n}", f"{copy}{n}") for n in self._names):
                return False
            self._whole = stamps
        return True


def _is_same(source: str, copy: str) -> bool:
    with suppress(OSError):
        wanted, found = os.stat(source), os.stat(copy)
        if (found.st_mode, found.st_uid) == (wanted.st_mode, os.geteuid()):
            filecmp.clear_cache()  # it goes by the time of the last change, which can be set
            is_same = filecmp.cmp(source, copy, shallow=False)
            for path in (source, copy):  # or their pages would count as this pod's memory
                with open(path, "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return is_same
    return False
