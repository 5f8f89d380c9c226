class _Library:
    def ociwrap_open_in_root(self, root_fd: int, path: bytes, flags: int, /) -> int: ...

lib: _Library
