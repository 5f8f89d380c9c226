"""A private containerd, with a handler "ociwrap" and one for each link ociwrap-NAME."""

import json
from pathlib import Path

from integration.lab.components import CONTAINERDS, DEBIAN, RUNTIMES, need
from integration.lab.engine import Engine
from integration.lab.lab import Machine, Result
from release.image import write_archive
from tests.support.programs import OCIWRAP
from tests.support.specs import Json

IMAGE = "lab.invalid/busybox:1"
CUDA_IMAGE = "lab.invalid/cuda:1"
PAUSE_IMAGE = "lab.invalid/pause:1"
PAUSE = ["sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 3600 & wait; done"]
# Each with its command, variables and user.
IMAGES: tuple[tuple[str, list[str], list[str], str], ...] = (
    (PAUSE_IMAGE, PAUSE, [], "65535:65535"),  # as Kubernetes' own has
    (IMAGE, ["sh"], [], ""),
    (CUDA_IMAGE, ["sh"], ["NVIDIA_VISIBLE_DEVICES=all"], ""),
)
PLUGINS = {2: "io.containerd.grpc.v1.cri", 3: "io.containerd.cri.v1.runtime"}
_LINKED_POLICIES = ("knative",)
HANDLERS = ("ociwrap", *(f"ociwrap-{name}" for name in _LINKED_POLICIES))

_CONFIG = """\
version = {version}
root = "{work}/containerd"
state = "/run/containerd"
grpc.address = "{socket}"
plugins."io.containerd.internal.v1.opt".path = "{work}/opt"
{images}
[plugins."{plugin}"]
restrict_oom_score_adj = true  # without CAP_SYS_RESOURCE, a sandbox's -998 is refused
disable_apparmor = true
cni.conf_dir = "{work}/cni"
{more}

[plugins."{plugin}".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = {systemd}
"""
_HANDLER = """
[plugins."{plugin}".containerd.runtimes.{name}]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "{program}"
"""
NETWORK: Json = {
    "cniVersion": "0.4.0",
    "name": "lab",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}}],
}


class Containerd(Engine):
    def __init__(
        self, lab: Machine, rootfs: Path, handlers: tuple[str, ...] = HANDLERS, version: str = "2"
    ) -> None:
        """In the guest it has the systemd driver."""
        super().__init__(lab, "containerd")
        self.handlers = handlers
        self.config = lab.work / "containerd.toml"
        # The guest's work directory can hold neither a socket nor an overlay.
        self._own = Path("/run/lab") if lab.has_systemd else lab.work
        self.socket = self._own / "containerd.sock"
        program = need(CONTAINERDS[version])
        self.runc = RUNTIMES["conda-runc" if version == "2" else "debian-runc"]
        self._put_on_path(program, self.runc)
        self._configure(is_current=version == "2")
        self.start(program, "--config", self.config)
        for image in IMAGES:
            self.load(write_archive(lab.work / "image.tar", rootfs, *image))

    def load(self, archive: Path) -> None:
        self.ctr("images", "import", archive).check_returncode()

    def set_network(self, addresses: Json) -> None:
        """containerd notices the change by itself."""
        [plugin] = NETWORK["plugins"]
        network = NETWORK | {"plugins": [plugin | {"ipam": plugin["ipam"] | addresses}]}
        self.lab.output("tee", self._own / "cni/lab.conflist", input=json.dumps(network))

    def ctr(self, *arguments: object) -> Result:
        return self.lab.run("ctr", "--address", self.socket, "--namespace", "k8s.io", *arguments)

    def answers(self) -> bool:
        is_there = not self.lab.run("test", "-S", self.socket).returncode
        return is_there and not self.ctr("version").returncode

    def _put_on_path(self, containerd: Path, runc: Path) -> None:
        (directory := self.lab.work / "engine").mkdir()
        for name in ("containerd", "containerd-shim-runc-v2", "ctr"):
            (directory / name).symlink_to(containerd.with_name(name))
        (directory / "runc").symlink_to(need(runc))
        self.lab.env["PATH"] = f"{directory}:{self.lab.env['PATH']}"

    def _configure(self, is_current: bool) -> None:
        work, cni = self._own, need(DEBIAN / "usr/lib/cni")
        self.lab.output("mkdir", "-p", work / "cni")
        self.set_network({})
        pause = f'plugins."io.containerd.cri.v1.images".pinned_images.sandbox = "{PAUSE_IMAGE}"\n'
        plugin = PLUGINS[3 if is_current else 2]
        config = _CONFIG.format(
            version=3 if is_current else 2,
            plugin=plugin,
            work=work,
            socket=self.socket,
            images=pause * is_current,
            more=f'cni.bin_dirs = ["{cni}"]'
            if is_current
            else f'cni.bin_dir = "{cni}"\nsandbox_image = "{PAUSE_IMAGE}"',
            systemd=json.dumps(self.lab.has_systemd),
        )
        for name in self.handlers:
            (work / name).symlink_to(OCIWRAP)
            config += _HANDLER.format(plugin=plugin, name=name, program=work / name)
        self.config.write_text(config)
