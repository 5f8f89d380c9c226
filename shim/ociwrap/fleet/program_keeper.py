"""Keeps the node's program the same as the image's, once that release has been let in."""

import filecmp
import os
import time
from collections.abc import Callable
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
_TRIAL_SECONDS = 120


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
        # This release's program, while it waits beside the one that the node still runs.
        self.candidate: str | None = None

    def doubt(self) -> None:
        self._next_look = 0

    def keep(self) -> None:
        """Look at the launcher each time, and at every file now and then."""
        launcher = [f"{self._options.prefix}/bin/ociwrap"]
        if time.monotonic() < self._next_look and node.stamps(launcher) == self._launcher:
            return
        self._put(self._stage if self._must_be_tried() else self._install)
        self._launcher, self._next_look = node.stamps(launcher), time.monotonic() + _LOOK_SECONDS

    def switch(self) -> None:
        """Make the candidate the node's program."""
        self._put(self._install)

    def _put(self, work: Callable[[Path], None]) -> None:
        try:
            work(node.path(self._options.prefix))
        except (Failure, OSError) as error:
            cause = node.describe(error)
            raise Lapse("broken-program", f"cannot install the program: {cause}") from None

    def _must_be_tried(self) -> bool:
        """Under the chart, a program that works is replaced only as a policy is: after a check."""
        current = f"{self._options.prefix}/bin/ociwrap"
        if self._has_installed or not (self._options.revision and self._store.revision):
            return False
        if node.path(current).parent.parent.name == self._release:
            return False
        if not self.candidate or self._next_look == 0:  # at first, and when it is in doubt
            try:
                node.run([current, "policy", "schema"], _TRIAL_SECONDS)
            except Failure:  # it starts no container, so nothing is lost
                return False
        return True

    def _stage(self, prefix: Path) -> None:
        copy = prefix / "releases" / self._release
        is_damaged = copy.exists() and not self._is_whole(copy)
        install_release(prefix, copies_again=is_damaged, switches=False)
        self.candidate = f"{self._options.prefix}/releases/{self._release}/bin/ociwrap"

    def _install(self, prefix: Path) -> None:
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
        self._store.release, self._has_installed, self.candidate = self._release, True, None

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
