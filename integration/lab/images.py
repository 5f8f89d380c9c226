"""Images, built here from busybox and this machine's glibc: the lab can pull none."""

import re
import shutil
import subprocess
from pathlib import Path

from integration.lab.components import DEBIAN, need
from tests.support.programs import compile_c

# What NVIDIA's real libraries link against, besides libc.
_GLIBC_PARTS = ("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1")


def build_rootfs(root: Path) -> Path:
    busybox = need(DEBIAN / "bin/busybox")
    for name in ("bin", "etc", "tmp", "proc", "sys", "dev"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    shutil.copy(busybox, root / "bin")
    for applet in subprocess.check_output([busybox, "--list"], text=True).split():
        if applet != "busybox":
            (root / "bin" / applet).symlink_to("busybox")

    probe = compile_c(Path(__file__).with_name("probe.c").read_text(), root / "bin" / "probe")
    linked = [
        Path(p) for p in re.findall(r"/\S+", subprocess.check_output(["ldd", probe], text=True))
    ]
    [libc] = [path for path in linked if path.name == "libc.so.6"]
    for path in (*linked, *map(libc.with_name, _GLIBC_PARTS)):
        (root / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path.relative_to("/"))
    return root
