"""One waiting interpreter. It answers one call and exits. launcher/served.c is the other end."""

import ctypes
import fcntl
import gc
import os
import posix
import select
import signal
import socket
import struct
from contextlib import suppress

from ociwrap.base import files
from ociwrap.base.call import CALLER
from ociwrap.base.errors import complain
from ociwrap.state.audit_writer import LogWriter
from ociwrap.verbs.answer import answer

_NAMESPACES = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")
_CREDENTIALS = (b"Uid:", b"Gid:", b"CapEff:")
_LIMITS = (b"Max address space", b"Max file size")
_LARGEST_CALL = 1 << 18  # more than the kernel takes in one message
_LIBC = ctypes.CDLL(None)
_POPULATE_READ, _POPULATE_WRITE = 22, 23
_LARGEST_MAPPING = 32 << 20  # a larger one is only reserved, as by a preloaded allocator

# Beside the sockets, for `doctor`: how some caller differed that was turned away.
DECLINED = "declined"
OPEN_FILE = "open file"

Traits = dict[str, object]


def traits_of(pid: int, launcher: str) -> Traits:
    """Gather all that a cold Python would inherit, and that a judgement could depend on."""
    status, limits = (files.read_file(f"/proc/{pid}/{name}")[0] for name in ("status", "limits"))
    root = os.stat(f"/proc/{pid}/root")
    return {
        "installation of ociwrap": files.stamp_of(launcher),
        "user": [line for line in status.splitlines() if line.startswith(_CREDENTIALS)],
        "root directory": (root.st_dev, root.st_ino),
        "resource limit": [line for line in limits.splitlines() if line.startswith(_LIMITS)],
        **{f"{kind} namespace": os.readlink(f"/proc/{pid}/ns/{kind}") for kind in _NAMESPACES},
    }


def first_difference(own: Traits, theirs: Traits) -> str | None:
    return next((name for name in own if own[name] != theirs[name]), None)


def work(slot: str, own: Traits, tell_taken: int) -> None:
    """Wait at a socket of the working directory. A byte on `tell_taken` asks for a successor."""
    gc.disable()
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    LogWriter.start_early()
    _fault_memory_in()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        # A missing name would end the launcher's search, so the earlier one is renamed over.
        files.remove(f".{slot}")
        listener.bind(f".{slot}")
        listener.listen(0)
        os.rename(f".{slot}", slot)
        connection, pid = _await_caller(listener, own, tell_taken)
    os.chdir(f"/proc/{pid}/cwd")
    connection.send(b"y")
    message, descriptors, _, _ = socket.recv_fds(connection, _LARGEST_CALL, 1)
    if descriptors and _die_with_caller(connection):
        os.dup2(descriptors[0], 0)
        os.close(descriptors[0])
        variables, _, arguments = os.fsdecode(message).partition("\0\0")
        entries = f"{variables}\0{CALLER}={pid}".split("\0")
        posix.environ.clear()  # which is what `variable` reads, and quicker than os.environ
        posix.environ.update(os.fsencode(entry).partition(b"=")[::2] for entry in entries)
        with suppress(BrokenPipeError):  # a call that has begun outlives the server
            os.write(tell_taken, b".")
        connection.send(answer(arguments.split("\0")[:-1]))


def _fault_memory_in() -> None:
    """After a fork, the first touch of each page is slow. Linux before 5.14 ignores this advice."""
    for line in files.read_file("/proc/self/maps")[0].splitlines():
        span, access, *_ = line.split()
        start, end = (int(address, 16) for address in span.split(b"-"))
        advice = _POPULATE_WRITE if access.startswith(b"rw") else _POPULATE_READ
        if end - start <= _LARGEST_MAPPING:
            _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)


def _await_caller(listener: socket.socket, own: Traits, pipe: int) -> tuple[socket.socket, int]:
    told: set[str] = set()
    while True:
        if pipe in select.select([listener.fileno(), pipe], [], [])[0]:
            raise ConnectionError("the server has ended")
        connection, _ = listener.accept()
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        pid = struct.unpack("3i", peer)[0]
        with suppress(OSError):  # the caller has gone
            if not (difference := _difference(pid, own)):
                return connection, pid
            if difference not in told:
                complain(f"a call starts its own Python, since it has another {difference}")
                told.add(difference)
                with suppress(OSError):
                    files.write_atomically(DECLINED, difference.encode())
            connection.send(b"n")
        connection.close()


def _difference(pid: int, own: Traits) -> str | None:
    if not pid:
        return "pid namespace"
    theirs = traits_of(pid, f"/proc/{pid}/exe")
    return OPEN_FILE if _has_another_file(pid) else first_difference(own, theirs)


def _has_another_file(pid: int) -> bool:
    """Whether a path such as /dev/fd/5 could name something that only the caller can read."""
    more = (fd for fd in os.listdir(f"/proc/{pid}/fd") if int(fd) > 2)
    # A socket cannot be opened by its path, and containerd's shim leaks one into a create.
    others = [fd for fd in more if not os.readlink(f"/proc/{pid}/fd/{fd}").startswith("socket:")]
    return len(others) > 1  # the launcher holds the directory of our sockets


def _die_with_caller(connection: socket.socket) -> bool:
    """Have the kernel kill this process when the launcher ends. Say whether it still waits."""
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    return not select.select([connection], [], [], 0)[0]
