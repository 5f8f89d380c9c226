"""On a real node, ociwrap would read the node's own files where a test expects none."""

import ctypes
import os
import subprocess

_DIRECTORIES = ("/etc/ociwrap", "/etc/cdi", "/run/cdi", "/var/lib/kubelet")
_CLONE_NEWNS = 0x20000


def hide_node_files() -> None:
    """Cover them for this process and its children. Only root can."""
    if os.geteuid() != 0:
        return
    in_use = [path for path in _DIRECTORIES if os.path.isdir(path) and os.listdir(path)]
    if not in_use:
        return
    if ctypes.CDLL(None).unshare(_CLONE_NEWNS) != 0:  # os.unshare needs Python 3.12
        return
    subprocess.run(["mount", "-n", "--make-rslave", "/"], check=True)
    for path in in_use:
        subprocess.run(["mount", "-n", "-t", "tmpfs", "-o", "mode=755", "tmpfs", path], check=True)
