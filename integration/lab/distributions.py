"""Images in the style of each family of distributions, with its real loader and ldconfig."""

import platform
import shutil
import subprocess
from pathlib import Path

from integration.lab.components import BUILD, DEBIAN, need, need_program
from tests.support.programs import compile_c

MACHINE = platform.machine()
_LOADS = """
int printf(const char *, ...);
void *dlopen(const char *, int), *dlsym(void *, const char *);
char *dlerror(void);
int main(void)
{
    int version, (*get)(int *);
    void *library = dlopen("libcuda.so.1", 2);
    if (!library || !(get = dlsym(library, "cuDriverGetVersion")))
        return printf("%s\\n", dlerror());
    return get(&version), printf("%d\\n", version) < 0;
}
"""


def make(family: str, root: Path) -> None:
    """Turns the lab's usual image into one of the family. /bin/loads prints libcuda's version."""
    if family in ("fedora", "musl"):
        for name in ("lib", "lib64", "usr"):
            shutil.rmtree(root / name, ignore_errors=True)
    {"debian": _debian, "fedora": _fedora, "musl": _musl, "distroless": _distroless}[family](root)


def _with_cache(root: Path, ldconfig: Path | str) -> None:
    (root / "etc/ld.so.conf.d").mkdir()
    (root / "etc/ld.so.conf").write_text("include /etc/ld.so.conf.d/*.conf\n")
    shutil.copy(ldconfig, root / "bin/ldconfig")
    refresh_cache(root)


def refresh_cache(root: Path) -> None:
    subprocess.run(["chroot", root, "/bin/ldconfig", "-i"], check=True, capture_output=True)


def _debian(root: Path) -> None:
    compile_c(_LOADS, root / "bin/loads")
    (root / "var/cache/ldconfig").mkdir(parents=True)
    _with_cache(root, need_program("ldconfig"))


def _distroless(root: Path) -> None:
    compile_c(_LOADS, root / "bin/loads")
    (root / "etc").rmdir()


def _fedora(root: Path) -> None:
    sysroot = need(BUILD / "rhel" / f"{MACHINE}-conda-linux-gnu" / "sysroot")
    libraries = root / "usr/lib64"
    libraries.mkdir(parents=True)
    (root / "lib64").symlink_to("usr/lib64")
    for path in (sysroot / "lib64").glob("*.so.?"):
        if path.name.startswith(("ld-linux", "libc.", "libdl.")):
            name = path.name if path.name.startswith("lib") else path.resolve().name
            shutil.copy(path, libraries / name)
            if name != path.name:
                (libraries / path.name).symlink_to(name)
    start = [str(sysroot / "usr/lib64" / name) for name in ("crt1.o", "crti.o", "libc_nonshared.a")]
    linked = [str(libraries / name) for name in ("libc.so.6", "libdl.so.2")]
    end = str(sysroot / "usr/lib64/crtn.o")
    flags = "-nostdlib", "-no-pie", f"-Wl,-rpath-link,{libraries}"
    compile_c(_LOADS, root / "bin/loads", *flags, *start, *linked, end)
    (root / "var/cache/ldconfig").mkdir(parents=True)
    _with_cache(root, sysroot / "sbin/ldconfig")


def _musl(root: Path) -> None:
    loader, libc = (
        f"/lib/ld-musl-{MACHINE}.so.1",
        need(DEBIAN / f"lib/{MACHINE}-linux-musl/libc.so"),
    )
    (root / "lib").mkdir()
    shutil.copy(libc, f"{root}{loader}")
    start = str(DEBIAN / f"usr/lib/{MACHINE}-linux-musl/Scrt1.o")
    compile_c(
        _LOADS,
        root / "bin/loads",
        "-nostdlib",
        f"-Wl,-I,{loader}",
        start,
        f"-L{libc.parent}",
        "-lc",
    )
