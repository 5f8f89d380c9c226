"""A private CRI-O. Debian has none, so OCIWRAP_TEST_CRIO says where crio and pinns are."""

import json
import os
from pathlib import Path

import pytest

from integration.lab.components import BUILD, DEBIAN, RUNTIMES, need
from integration.lab.containerd import IMAGES, NETWORK, PAUSE_IMAGE
from integration.lab.engine import Engine
from integration.lab.lab import Lab
from integration.lab.podman import Podman
from release.image import write_archive

_CONFIG = """\
[crio]
root = "/run/user/store"
runroot = "/run/user/run"
storage_driver = "vfs"
[crio.runtime]
default_runtime = "runc"
cgroup_manager = "cgroupfs"
disable_hostport_mapping = true
irqbalance_config_restore_file = "disable"
pinns_path = "{programs}/pinns"
[crio.runtime.runtimes.runc]
runtime_path = "{runc}"
runtime_root = "/run/runc"
monitor_path = "{conmon}"
monitor_cgroup = "pod"
allowed_annotations = ["devices.crio.io"]
no_sync_log = true
[crio.image]
pause_image = "{pause}"
pause_command = ""
[crio.network]
network_dir = "/etc/crio/cni"
plugin_dirs = ["{cni}"]
[crio.nri]
enable_nri = false
"""


# A lab may lack CAP_SYS_RESOURCE. CRI-O cannot be told so, and asks for it and for low OOM scores.
_CONMON = """\
#!/bin/sh
edit='s/\\("oomScoreAdj": *\\)-[0-9]*/\\10/; s/CAP_SYS_RESOURCE/CAP_CHOWN/g'
for word; do
    [ "$last" != -b ] || sed -i "$edit" "$word/config.json"
    [ "$last" != --exec-process-spec ] || sed -i "$edit" "$word"
    last=$word
done
exec {conmon} "$@"
"""


def need_crio() -> Path:
    if not (directory := os.environ.get("OCIWRAP_TEST_CRIO")):
        pytest.skip("set OCIWRAP_TEST_CRIO to a directory that has crio and pinns")
    return Path(directory)


class Crio(Engine):
    socket = Path("/run/crio/crio.sock")

    def __init__(self, lab: Lab, rootfs: Path) -> None:
        super().__init__(lab, "crio")
        programs = need_crio()
        self._podman = podman = Podman(lab, rootfs, "5")  # it shares its store with CRI-O
        self.program, self.runc = podman.program, RUNTIMES["conda-runc"]
        (conmon := lab.work / "conmon").write_text(
            _CONMON.format(conmon=BUILD / "podman5/bin/conmon")
        )
        conmon.chmod(0o755)
        for image in IMAGES:
            self.load(write_archive(lab.work / "image.tar", rootfs, *image))
        lab.output("mkdir", "-p", "/etc/crio/cni")
        # CRI-O passes the kubelet's limits on huge pages on, even where no cgroup can take them.
        lab.run("mount", "-t", "tmpfs", "tmpfs", "/sys/kernel/mm/hugepages")
        lab.path("/etc/crio/cni/lab.conflist").write_text(json.dumps(NETWORK))
        config = _CONFIG.format(
            programs=programs,
            runc=self.runc,
            conmon=conmon,
            pause=PAUSE_IMAGE,
            cni=need(DEBIAN / "usr/lib/cni"),
        )
        lab.path("/etc/crio/crio.conf").write_text(config)
        lab.env["PATH"] = f"{programs}:{lab.env['PATH']}"
        self.start("crio")

    def load(self, archive: Path) -> None:
        self._podman("load", "--input", archive).check_returncode()

    def answers(self) -> bool:
        return not self.lab.run("crio", "status", "info").returncode
