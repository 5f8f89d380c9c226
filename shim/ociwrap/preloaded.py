"""Imports the modules of the judged verbs from one file, which native/preload.py builds.

Finding and checking fifty .pyc files takes twice as long, and uv compiles none. A source that has
been edited since it was installed is imported the usual way.
"""

import _frozen_importlib
import marshal
import posix
import sys
from _blake2 import blake2b

_PACKAGE = __file__.rpartition("/")[0]


class _Finder:
    def __init__(self, fd: int) -> None:
        index_size = int.from_bytes(posix.read(fd, 4))
        self._modules = marshal.loads(posix.read(fd, index_size))
        self._fd, self._codes_at = fd, 4 + index_size
        self._installed = posix.fstat(fd)

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in self._modules:
            return None
        relative, size, checksum, *_ = self._modules[name]
        origin = f"{_PACKAGE}/{relative}"
        if not self._is_as_built(origin, size, checksum):
            return None
        spec = _frozen_importlib.ModuleSpec(name, self, origin=origin)  # type: ignore[arg-type]
        if relative.endswith("__init__.py"):
            spec.submodule_search_locations = [origin.rpartition("/")[0]]
        return spec

    def _is_as_built(self, path: str, size: int, checksum: bytes) -> bool:
        """pip writes in the order of names, so ours is last, and a source need not be read."""
        source, installed = posix.stat(path), self._installed
        if source.st_size != size:
            return False
        if source.st_mtime <= installed.st_mtime and source.st_ctime <= installed.st_ctime:
            return True
        with open(path, "rb", buffering=0) as file:
            return blake2b(file.readall(), digest_size=16).digest() == checksum

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        names = vars(module)
        names["__file__"] = names["__spec__"].origin
        *_, offset, length = self._modules[names["__name__"]]
        exec(marshal.loads(posix.pread(self._fd, length, self._codes_at + offset)), names)


def install() -> None:
    try:
        fd = posix.open(f"{_PACKAGE}/wholesale.{sys.implementation.cache_tag}.bin", posix.O_RDONLY)
    except FileNotFoundError:
        return
    sys.meta_path.insert(0, _Finder(fd))  # type: ignore[arg-type]
