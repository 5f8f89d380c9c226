"""`docker run --gpus`, with Debian's dockerd on the lab's containerd."""

import json

import pytest

from integration.lab.components import DEBIAN, need
from integration.lab.containerd import IMAGE, Containerd
from integration.lab.lab import open_lab
from release.image import write_archive
from tests.support.programs import OCIWRAP
from tests.support.stand_in_driver import CUDA_VERSION


@pytest.fixture(scope="module")
def docker(rootfs, driver):
    dockerd = need(DEBIAN / "usr/sbin/dockerd")
    with open_lab() as lab:
        lab.env["PATH"] = f"{OCIWRAP.parent}:{lab.env['PATH']}"  # for the hook's stand-in
        (lab.etc / "policy.toml").write_text(driver.policy)
        address = f"unix://{lab.work}/docker.sock"
        config = {
            "hosts": [address],
            "containerd": str(Containerd(lab, rootfs).socket),
            "data-root": "/var/lib/docker",
            "storage-driver": "vfs",
            "bridge": "none",
            "runtimes": {"ociwrap": {"path": str(OCIWRAP)}},
            **dict.fromkeys(("iptables", "ip-forward", "ip-masq", "userland-proxy"), False),
        }
        (lab.work / "docker.json").write_text(json.dumps(config))
        lab.start("dockerd", dockerd, "--config-file", lab.work / "docker.json")

        def docker(*arguments):
            return lab.run("docker", "--host", address, *arguments)

        lab.wait_for("dockerd", lambda: not docker("version").returncode)
        archive = write_archive(lab.work / "docker.tar", rootfs, IMAGE, ["sh"], [])
        docker("load", "--input", archive).check_returncode()
        yield lambda *flags: docker(
            "run", "--rm", "--network=none", *flags, IMAGE, "sh", "-c", SCRIPT
        )


SCRIPT = "echo /dev/nvidia?; probe cuda"


def test_gpus_works_under_the_default_policy(docker):
    result = docker("--runtime=ociwrap", "--gpus", "device=1")
    assert result.stdout == f"/dev/nvidia0\nlibcuda.so.1 loaded, version {CUDA_VERSION}\n", (
        result.stderr
    )


def test_the_variable_alone_gives_nothing(docker):
    result = docker("--runtime=ociwrap", "--env", "NVIDIA_VISIBLE_DEVICES=all")
    assert result.stdout.startswith("/dev/nvidia?\n"), result.stderr


def test_outside_ociwrap_the_stand_in_says_what_to_do(docker):
    result = docker("--gpus", "all")
    assert result.returncode != 0 and "--runtime=ociwrap" in result.stderr
