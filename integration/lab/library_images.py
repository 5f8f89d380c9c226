"""Images with libraries of their own, whose loader cache is right, out of date or missing."""

import shutil
from pathlib import Path

from integration.lab import distributions
from tests.support.stand_in_driver import MULTIARCH, compile_library, cuda_source

KINDS = ("fresh", "stale", "no-cache", "no-conf", "compat", "volume")
# Where the kind "volume" is to have the directory `volume`, which is made beside the root.
VOLUME_AT = "/usr/local/nvidia"
_CONF = {
    "cuda.conf": "# The toolkit\n/usr/local/cuda/lib64\n",
    "libc.conf": "/usr/local/lib\n",
    "nvidia.conf": f"{VOLUME_AT}/lib\n{VOLUME_AT}/lib64\n",
    "opt.conf": "include /opt/app/*.conf\n",
    "system.conf": f"/{MULTIARCH.removeprefix('usr/')}\n/{MULTIARCH}\n",
    "unused.txt": "/opt/unlisted\n",
}


def _add(path: Path, soname: str, has_link: bool = True) -> None:
    compile_library("int unused;", path, soname)
    if not has_link:
        path.with_name(soname).unlink()


def make(kind: str, root: Path) -> None:
    """Turns the lab's usual image into one like Debian's, with a merged /usr."""
    (root / "usr").mkdir(exist_ok=True)
    (root / "lib").rename(root / "usr/lib")
    (root / "lib").symlink_to("usr/lib")
    (root / "etc/debian_version").write_text("12\n")
    distributions.make("debian", root)
    for name, text in _CONF.items():
        (root / "etc/ld.so.conf.d" / name).write_text(text)
    local = root / "usr/local"
    _add(local / "lib/libown.so.1.0", "libown.so.1")
    _add(local / "lib/libremoved.so.1", "libremoved.so.1")
    _add(local / "lib/libmoved.so.1", "libmoved.so.1")
    _add(root / MULTIARCH / "libmoved.so.1", "libmoved.so.1")
    _add(root / MULTIARCH / "libshadowed.so.1", "libshadowed.so.1")
    _add(root / "opt/unlisted/libunlisted.so.1", "libunlisted.so.1")
    (local / "cuda-13.0").mkdir()
    (local / "cuda").symlink_to("/usr/local/cuda-13.0")
    distributions.refresh_cache(root)

    if kind in ("stale", "no-cache", "no-conf"):
        _change_libraries(root)
    if kind in ("no-cache", "no-conf"):
        (root / "etc/ld.so.cache").unlink()
    if kind == "no-conf":
        (root / "etc/ld.so.conf").unlink()
        shutil.rmtree(root / "etc/ld.so.conf.d")
    if kind == "compat":
        compat = local / "cuda-13.0/compat"
        compile_library(cuda_source(13000), compat / "libcuda.so.580.65.06", "libcuda.so.1")
        (compat / "libcuda.so").symlink_to("libcuda.so.1")
        _add(compat / "libnvidia-nvvm.so.580.65.06", "libnvidia-nvvm.so.4", has_link=False)
    if kind == "volume":
        _add(root.with_name("volume") / "lib64/libnccl.so.2.20", "libnccl.so.2")
        _add(root.with_name("volume") / "lib64/libnet.so.1.0", "libnet.so.1", has_link=False)


def _change_libraries(root: Path) -> None:
    """What a Dockerfile does that copies and removes files, and runs no ldconfig afterwards."""
    local = root / "usr/local"
    _add(local / "cuda-13.0/lib64/libcudart.so.13.0.48", "libcudart.so.13")
    (local / "cuda-13.0/lib64/libcudart.so").symlink_to("libcudart.so.13")
    _add(local / "lib/libunlinked.so.2.1", "libunlinked.so.2", has_link=False)
    _add(local / "lib/libunlinked.so.2.10", "libunlinked.so.2", has_link=False)
    _add(local / "lib/libshadowed.so.1", "libshadowed.so.1")
    _add(local / "lib/plugin.so", "plugin.so")
    (local / "lib/libscript.so").write_text("/* GNU ld script */\nGROUP ( libown.so.1 )\n")
    (local / "lib/libdangling.so").symlink_to("nowhere")
    (local / "lib/libremoved.so.1").unlink()
    (local / "lib/libmoved.so.1").unlink()
    _add(root / MULTIARCH / "libsystem-1.2.so", "libsystem.so.1", has_link=False)
    _add(root / "opt/app/lib/libapp.so", "libapp.so")
    (root / "opt/app/app.conf").write_text("/opt/app/lib/\n")


# Prints a line for each name in the loader's cache, and for each link that concerns a library.
OBSERVE = """
ldconfig -p | awk '/=>/ && !seen[$1]++ && $1 !~ /^ld-/ { print $1, $NF }' |
    while read name path; do echo cache $name $(realpath $path); done
for path in $(find /dev/dri /opt /usr -type l 2>/dev/null); do
    echo links $path $(readlink $path)
done
"""


def parse_observed(output: str) -> dict[str, dict[str, str]]:
    """Returns the file that each cached name leads to, and the target of each link."""
    observed: dict[str, dict[str, str]] = {"cache": {}, "links": {}}
    for line in output.splitlines():
        part, name, value = line.split()
        observed[part][name] = value
    return observed
