"""Builds the self-contained archive, and the image that holds it. Its argument is a directory.

The archive has its own Python, and needs of a node only glibc 2.28 or later. So extensions are
linked against that glibc, whatever this machine has.
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from release.image import owned_by_root, write_archive

PROJECT = Path(__file__).parent.parent
MACHINE = platform.machine()
VERSION = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["version"]
IMAGE = f"localhost/ociwrap:{VERSION}"
IMAGE_PROGRAM = "/opt/archive/bin/ociwrap"  # as the chart's pods call it
_PYTHON = "python3.13"
_CONDA = PROJECT / ".build" / "bundled"
_SYSROOT = PROJECT / ".build" / "rhel" / f"{MACHINE}-conda-linux-gnu" / "sysroot"
_UNUSED = (
    *("site-packages", "test", "idlelib", "tkinter", "turtledemo", "ensurepip", "pydoc_data"),
    *("config-3*", "__pycache__", "_tkinter*", "_test*", "_curses*", "readline*"),
)
# The form that uv writes for a relocatable environment, which the launcher reads.
_HEADER = f"""#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")"/'{_PYTHON}' "$0" "$@"
' '''
"""


def build_tree(root: Path) -> None:
    (root / "bin").mkdir(parents=True)
    shutil.copy(_CONDA / "bin" / _PYTHON, root / "bin")
    library = root / "lib" / _PYTHON
    shutil.copytree(_CONDA / "lib" / _PYTHON, library, ignore=shutil.ignore_patterns(*_UNUSED))
    _install_packages(root, library / "site-packages")
    for path in _needed(root):
        if path.is_relative_to(_CONDA):
            shutil.copy(path, root / "lib")
    # By hash, since copying it to a node changes the times.
    compile_all = "-m", "compileall", "-qq", "-f", "--invalidation-mode=unchecked-hash", "-s", root
    subprocess.run([root / "bin" / _PYTHON, "-I", *compile_all, library], check=True)
    contents = hashlib.sha256()
    for path in sorted(path for path in root.rglob("*") if path.is_file()):
        path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        contents.update(f"{path.relative_to(root)}\0".encode() + path.read_bytes())
    (root / "RELEASE").write_text(f"{VERSION}-{contents.hexdigest()[:12]}\n")


def _install_packages(root: Path, packages: Path) -> None:
    flags = f"--sysroot={_SYSROOT}"
    search = f"-B{_SYSROOT}/usr/lib64", f"-L{_SYSROOT}/usr/lib64", f"-L{_CONDA}/lib"
    env = {
        key: value for key, value in os.environ.items() if key not in ("CPATH", "LIBRARY_PATH")
    } | {
        "CC": "gcc",
        "CFLAGS": "-O2",
        "LDFLAGS": " ".join([flags, *search, "-Wl,-rpath,$ORIGIN/../.."]),
        "CPATH": f"{_CONDA}/include",  # python-prctl looks for libcap's header by itself
        "PYTHONPATH": str(Path(__file__).with_name("old_glibc")),
    }
    pip = _CONDA / "bin" / _PYTHON, "-m", "pip", "install", "--quiet", "--no-compile"
    fresh = "--no-cache-dir", "--root-user-action=ignore"  # a cached wheel may need a newer glibc
    static = "--config-settings=cmake.define.CMAKE_EXE_LINKER_FLAGS=-s"  # not for the launcher
    wanted = "--target", packages, f"{PROJECT}[agent]"
    subprocess.run([*pip, *fresh, static, *wanted], env=env, check=True)
    for name in ("ociwrap", "_ociwrap_python", "nvidia-container-runtime-hook"):
        shutil.move(packages / "bin" / name, root / "bin")
    shutil.rmtree(packages / "bin")
    for path in packages.glob("*.dist-info/direct_url.json"):
        path.unlink()
    script = root / "bin" / "_ociwrap_python"
    script.write_text(_HEADER + script.read_text().partition("\n")[2])


def _needed(root: Path) -> set[Path]:
    binaries = [root / "bin" / _PYTHON, *root.rglob("*.so")]
    env = {"LD_LIBRARY_PATH": f"{_CONDA}/lib", "PATH": os.defpath}
    listed = subprocess.run(["ldd", *binaries], env=env, capture_output=True, text=True).stdout
    return set(map(Path, re.findall(r"=> (/\S+)", listed)))


def build_image(tree: Path, root: Path, output: Path) -> None:
    """The archive, and the oldest glibc that it is to run on."""
    shutil.copytree(tree, root / Path(IMAGE_PROGRAM).parent.parent.relative_to("/"))
    (root / "lib64").mkdir()
    (root / "lib").symlink_to("lib64")
    for path in (_SYSROOT / "lib64").glob("*.so.?"):
        if re.match(
            r"(ld-linux|lib(c|m|dl|pthread|rt|util|resolv|nss_dns|nss_files)\.)", path.name
        ):
            shutil.copy(path, root / "lib64")
    (root / "bin").mkdir()
    (root / "bin/ociwrap").symlink_to(IMAGE_PROGRAM)  # for `kubectl exec`
    write_archive(output, root, IMAGE, [IMAGE_PROGRAM], [])


def build(directory: Path) -> tuple[Path, Path]:
    name = f"ociwrap-{VERSION}-linux-{MACHINE}"
    archive, image = directory / f"{name}.tar.gz", directory / f"{name}-image.tar"
    directory.mkdir(parents=True, exist_ok=True)
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as work:
        build_tree(Path(work, name))
        with tarfile.open(archive, "w:gz", compresslevel=4) as output:
            output.add(Path(work, name), name, filter=owned_by_root)
        build_image(Path(work, name), Path(work, "image"), image)
    return archive, image


if __name__ == "__main__":
    print(*build(Path(sys.argv[1])), sep="\n")
