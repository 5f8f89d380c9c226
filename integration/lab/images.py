"""Images, built here from busybox and this machine's glibc: the lab can pull none."""

import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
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


def write_archive(path: Path, root: Path, tag: str, command: list[str], env: list[str]) -> Path:
    """In the format of `docker save`."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(root, ".")
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin:/usr/bin", *env], "Cmd": command},
        "rootfs": {
            "type": "layers",
            "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"],
        },
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        for name, data in (
            ("manifest.json", json.dumps(manifest).encode()),
            ("config.json", json.dumps(config).encode()),
            ("layer.tar", layer.getvalue()),
        ):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path
