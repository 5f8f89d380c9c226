"""A private containerd, with a handler "ociwrap" and one for each link ociwrap-NAME."""

import json
from pathlib import Path

from integration.lab.components import DEBIAN, need
from integration.lab.lab import Lab, Result
from release.image import write_archive
from tests.support.programs import OCIWRAP

IMAGE = "lab.invalid/busybox:1"
CUDA_IMAGE = "lab.invalid/cuda:1"
_PAUSE_IMAGE = "lab.invalid/pause:1"
_PAUSE = ["sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 3600 & wait; done"]
_LINKED_POLICIES = ("knative",)
HANDLERS = ("ociwrap", *(f"ociwrap-{name}" for name in _LINKED_POLICIES))

_CONFIG = """\
version = 2
root = "{work}/containerd"
state = "/run/containerd"
grpc.address = "{socket}"
plugins."io.containerd.internal.v1.opt".path = "{work}/opt"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true  # without CAP_SYS_RESOURCE, a sandbox's -998 is refused
disable_apparmor = true
cni.bin_dir = "{cni}"
cni.conf_dir = "{work}/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
"""
_HANDLER = """
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "{program}"
"""
_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "lab",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}}],
}


class Containerd:
    def __init__(self, lab: Lab, rootfs: Path, handlers: tuple[str, ...] = HANDLERS) -> None:
        self.lab = lab
        self.handlers = handlers
        self.socket = lab.work / "containerd.sock"
        self._pids = lab.work / "containerd.pids"
        self.restart_command = f"kill $(tail -1 {self._pids})"
        # As a service manager would, this starts it again once it has been told to stop.
        supervise = f'while "$@" & echo $! >>{self._pids}; wait $!; do :; done'
        program = need(DEBIAN / "usr/bin/containerd")
        lab.start("containerd", "sh", "-c", supervise, "-", program, "--config", self._configure())
        lab.wait_for(
            "containerd", lambda: self.socket.exists() and not self.ctr("version").returncode
        )
        for tag, command, env in (
            (_PAUSE_IMAGE, _PAUSE, []),
            (IMAGE, ["sh"], []),
            (CUDA_IMAGE, ["sh"], ["NVIDIA_VISIBLE_DEVICES=all"]),
        ):
            archive = write_archive(lab.work / "image.tar", rootfs, tag, command, env)
            self.ctr("images", "import", archive).check_returncode()

    @property
    def starts(self) -> int:
        return len(self._pids.read_text().split())

    def ctr(self, *arguments: object) -> Result:
        return self.lab.run("ctr", "--address", self.socket, "--namespace", "k8s.io", *arguments)

    def _configure(self) -> Path:
        work = self.lab.work
        (work / "cni").mkdir()
        (work / "cni" / "lab.conflist").write_text(json.dumps(_NETWORK))
        cni = need(DEBIAN / "usr/lib/cni")
        config = _CONFIG.format(work=work, socket=self.socket, pause=_PAUSE_IMAGE, cni=cni)
        for name in self.handlers:
            (work / name).symlink_to(OCIWRAP)
            config += _HANDLER.format(name=name, program=work / name)
        (work / "containerd.toml").write_text(config)
        return work / "containerd.toml"
