"""One bundle, run through ociwrap and a real runtime, with no engine."""

import json
import os
import stat
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from integration.lab.lab import Lab, Result
from tests.support import specs
from tests.support.programs import OCIWRAP

# A major that Linux keeps for local use. Opening a node of it gives ENXIO when the cgroup allows
# it and EPERM when not, on any machine.
UNUSED_MAJOR = 62


class Container:
    def __init__(self, lab: Lab, runtime: Path, rootfs: Path) -> None:
        self.lab = lab
        self.runtime = runtime
        self.bundle = Path(tempfile.mkdtemp(dir=lab.work, prefix="bundle-"))
        self.bundle.chmod(0o755)
        self.id = self.bundle.name
        self.rootfs = self.bundle / "rootfs"
        subprocess.run(["cp", "-a", rootfs, self.rootfs], check=True)
        self.policy = self.bundle / "policy.toml"
        self.set_policy("")
        self.spec = specs.plain()
        self.spec["process"]["env"] = ["PATH=/bin:/usr/bin"]
        self.spec["linux"]["cgroupsPath"] = f"/{self.id}"
        del self.spec["linux"]["resources"]["cpu"]  # a lab may have no CPU controller

    def set_policy(self, text: str) -> None:
        self.policy.write_text(f'runtime = "{self.runtime}"\n{text}')

    def host_node(self, name: str, minor: int, mode: int = 0o600) -> Path:
        """In the lab's /run, because /tmp is often mounted nodev."""
        path = f"/run/{self.id}-{name}"
        os.mknod(self.lab.path(path), stat.S_IFCHR, os.makedev(UNUSED_MAJOR, minor))
        self.lab.path(path).chmod(mode)
        return Path(path)

    def write(self, script: str) -> None:
        self.spec["process"]["args"] = ["sh", "-c", script]
        specs.write_bundle(self.bundle, self.spec)

    def call(self, *arguments: object, program: Path = OCIWRAP, **options: Any) -> Result:
        env = {"OCIWRAP_POLICY": str(self.policy)}
        return self.lab.run(program, "--root", "/run/containers", *arguments, env=env, **options)

    def run(self, script: str, program: Path = OCIWRAP) -> Result:
        self.write(script)
        return self.call("run", "--bundle", self.bundle, self.id, program=program)

    def words(self, script: str, program: Path = OCIWRAP) -> list[str]:
        result = self.run(script, program)
        if result.returncode or result.stderr:
            raise RuntimeError(f"exit status {result.returncode}: {result.stderr}{result.stdout}")
        return result.stdout.split()

    def words_unwrapped(self, script: str) -> list[str]:
        """The control: the same bundle under the bare runtime."""
        return self.words(script, self.runtime)

    def start(self) -> None:
        self.write("exec sleep 600")
        for arguments in (("create", "--bundle", self.bundle), ("start",)):
            result = self.call(*arguments, self.id)
            if result.returncode or result.stdout or result.stderr:
                raise RuntimeError(f"{arguments[0]}: {result.stderr}{result.stdout}")

    @property
    def status(self) -> str | None:
        result = self.call("state", self.id)
        return None if result.returncode else str(json.loads(result.stdout)["status"])
