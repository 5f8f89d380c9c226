class _Library:
    def ociwrap_open_in_root(self, root_fd: int, path: bytes, flags: int, /) -> int: ...
    def ociwrap_make_node(
        self,
        directory_fd: int,
        name: bytes,
        mode: int,
        major: int,
        minor: int,
        uid: int,
        gid: int,
        /,
    ) -> int: ...
    def ociwrap_resize_tmpfs(self, path: bytes, size: int, /) -> int: ...

lib: _Library
