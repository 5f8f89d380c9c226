"""podman in a lab, with ociwrap installed as its default runtime."""

import sys
from pathlib import Path

from integration.lab.components import BUILD, need
from integration.lab.containerd import IMAGE
from integration.lab.lab import Lab, Result
from release.image import write_archive
from tests.support.programs import PROJECT, copy_installation

USER = 54321  # nobody's; its only other ids are those of its user namespace
_CONFIG = """\
[containers]
default_ulimits = []  # the lab may not raise any
default_sysctls = []
oom_score_adj = 500
[engine]
conmon_path = ["{conmon}"]
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
runtime = "runc"
runtimes.runc = ["{runc}"]
[network]
network_backend = "{backend}"
network_config_dir = "/run/user/networks"
"""
_SHOW = """
    set -e; closed=$1; shift; open=$(mktemp -d -p /run); mount -t tmpfs -o mode=755 tmpfs "$open"
    for needed; do
        case $needed in "$closed"/*) mount --mkdir -R "$needed" "$open${needed#"$closed"}"; esac
    done
    mount --rbind "$open" "$closed"
"""
_LIMITS = "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"


class Podman:
    def __init__(self, lab: Lab, rootfs: Path, version: str, is_rootless: bool = False) -> None:
        self.lab = lab
        self.is_rootless = is_rootless
        self.program = copy_installation(lab.work / "prefix")
        binaries = need(BUILD / ("podman5/bin" if version == "5" else "podman/usr/bin"))
        lab.env["PATH"] = f"{binaries}:{lab.env['PATH']}"
        lab.env["PODMAN_IGNORE_CGROUPSV1_WARNING"] = "1"
        self.runc = binaries / "runc"
        # Not hidden in every lab, since a pod that binds /usr/share would see the mount.
        if lab.path("/usr/share/containers").exists():
            lab.output("mount", "-t", "tmpfs", "tmpfs", "/usr/share/containers")
        backend = "netavark" if version == "5" else "cni"  # no container here has a network
        config = _CONFIG.format(conmon=binaries / "conmon", runc=self.runc, backend=backend)
        self._write("/etc/containers/containers.conf", config)
        if version == "5":  # conda-forge's has its own /etc
            lab.output("mount", "--bind", "/etc", binaries.with_name("etc"))
        self._write(
            "/etc/containers/policy.json", '{"default":[{"type":"insecureAcceptAnything"}]}'
        )
        self._as_user: tuple[object, ...] = ()
        if is_rootless:
            self._make_user()
        self._storage = "--storage-driver=vfs", "--root=/run/user/store", "--runroot=/run/user/run"
        archive = write_archive(lab.work / "image.tar", rootfs, IMAGE, ["sh"], [])
        self("load", "--quiet", "--input", archive).check_returncode()

    def _write(self, path: str, text: str) -> None:
        self.lab.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.lab.path(path).write_text(text)

    def _make_user(self) -> None:
        with self.lab.path("/etc/passwd").open("a") as passwd:
            passwd.write(f"lab:x:{USER}:{USER}::/run/user:/bin/sh\n")
        self.lab.output("install", "-d", "-o", USER, "-g", USER, "/run/user")
        for needed in (PROJECT, Path(sys.prefix), Path(sys.base_prefix)):
            self._show(needed)
        ids = f"--reuid={USER}", f"--regid={USER}", "--clear-groups"
        self._as_user = "setpriv", *ids, "env", "HOME=/run/user", "XDG_RUNTIME_DIR=/run/user"

    def _show(self, needed: Path) -> None:
        """Python may be in root's home. In the lab alone, put an open directory in that place."""
        above = (self.lab.path(str(parent)) for parent in reversed(needed.parents))
        if all(path.stat().st_mode & 0o001 for path in above):
            return
        closed = next(one for one in reversed(needed.parents) if not one.stat().st_mode & 0o001)
        self.lab.output("sh", "-c", _SHOW, "-", closed, PROJECT, sys.prefix, sys.base_prefix)

    def as_its_user(self, *command: object) -> Result:
        return self.lab.run(*self._as_user, *command)

    def __call__(self, *arguments: object) -> Result:
        return self.as_its_user("podman", *self._storage, *arguments)

    def run(self, script: str, *flags: object) -> Result:
        return self("run", "--network=none", *_LIMITS, *flags, IMAGE, "sh", "-c", script)

    def build(self, script: str) -> Result:
        (context := self.lab.work / "context").mkdir(exist_ok=True)
        (context / "Containerfile").write_text(f"FROM {IMAGE}\nRUN {script}\n")
        return self("build", "--no-cache", "--network=none", "--pull=never", *_LIMITS, context)
