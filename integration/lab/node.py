"""A lab in which ociwrap is installed into containerd's config, and containerd is asked."""

import json
import tomllib
from pathlib import Path

from integration.lab.components import CONTAINERDS, need
from integration.lab.lab import Lab, Result
from tests.support.programs import copy_installation
from tests.support.specs import Json

CONFIG = "/etc/containerd/config.toml"
V2, V3 = '"io.containerd.grpc.v1.cri"', "'io.containerd.cri.v1.runtime'"


def handler(plugin: str, name: str = "runc", program: str = "", more: str = "") -> str:
    """With the systemd driver, which no default has."""
    keys = f"plugins.{plugin}.containerd.runtimes.{name}"
    options = "SystemdCgroup = true\n" + (f'BinaryName = "{program}"\n' if program else "")
    return f'[{keys}]\nruntime_type = "io.containerd.runc.v2"\n{more}[{keys}.options]\n{options}'


def default(plugin: str, name: str) -> str:
    return f'[plugins.{plugin}.containerd]\ndefault_runtime_name = "{name}"\n'


class Node:
    def __init__(self, lab: Lab, version: str) -> None:
        self.lab = lab
        self.containerd = need(CONTAINERDS[version])
        self.program = copy_installation(lab.work / "prefix")
        self.config = CONFIG
        lab.env["PATH"] = f"{self.containerd.parent}:{lab.env['PATH']}"

    def write(self, path: str, text: str) -> None:
        self.lab.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.lab.path(path).write_bytes(text.encode())

    def read(self, path: str) -> str:
        return self.lab.path(path).read_bytes().decode()

    def link(self, path: str, target: Path) -> None:
        self.lab.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.lab.path(path).symlink_to(target)

    def files(self, *directories: str) -> dict[str, bytes]:
        found = (file for name in directories for file in self.lab.path(name).rglob("*"))
        root = str(self.lab.path(""))
        return {str(f).removeprefix(root): f.read_bytes() for f in found if f.is_file()}

    def call(self, verb: str, *flags: object, program: Path | None = None) -> Result:
        return self.lab.run(program or self.program, verb, "containerd", *flags)

    def change(self, verb: str, *flags: object, program: Path | None = None) -> Json:
        result = self.call(verb, "--format=json", *flags, program=program)
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
        return dict(json.loads(result.stdout))

    def section(self) -> Json:
        """The handlers and the default, as containerd reports them."""
        command = "env", "--chdir=/", self.containerd, "--config", self.config, "config", "dump"
        plugins = tomllib.loads(self.lab.output(*command))["plugins"]
        return dict(plugins.get(V3[1:-1], plugins[V2[1:-1]])["containerd"])

    def options(self, name: str = "ociwrap") -> tuple[str, bool]:
        options = self.section()["runtimes"][name]["options"]
        return options["BinaryName"], options.get("SystemdCgroup", False)

    def faults(self, *checks: str) -> str:
        found = json.loads(self.lab.run(self.program, "doctor", "--format=json").stdout)
        faulty = (one for one in found if one["check"] in checks and one["status"] != "ok")
        return "\n".join(f"{one['message']}; {one['remedy']}" for one in faulty)
