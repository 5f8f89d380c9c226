"""`install` and `uninstall`, with each engine reading the result. Each has a lab of its own."""

import json
import platform
import shutil

import pytest

from integration.lab.components import BUILD, DEBIAN, need
from integration.lab.containerd import IMAGE, Containerd
from integration.lab.lab import open_lab
from release.image import write_archive
from tests.support.programs import OCIWRAP, copy_installation
from tests.support.stand_in_driver import CUDA_VERSION

GPU_SCRIPT = "sh", "-c", "echo /dev/nvidia?; probe cuda"
WITH_GPU = f"/dev/nvidia0\nlibcuda.so.1 loaded, version {CUDA_VERSION}\n"


@pytest.fixture(scope="module")
def docker(rootfs, driver):
    dockerd = need(DEBIAN / "usr/sbin/dockerd")
    with open_lab() as lab:
        program, address = copy_installation(lab.work / "prefix"), f"unix://{lab.work}/docker.sock"
        (lab.etc / "nvidia.toml").write_text(f'extends = "nvidia"\n{driver.policy}')
        (lab.etc / "policy.toml").write_text(driver.policy)
        config = {
            "hosts": [address],
            "containerd": str(Containerd(lab, rootfs).socket),
            "data-root": "/var/lib/docker",
            "storage-driver": "vfs",
            "bridge": "none",
            **dict.fromkeys(("iptables", "ip-forward", "ip-masq", "userland-proxy"), False),
        }
        path = lab.work / "docker.json"
        path.write_text(json.dumps(config))
        install = program, "install", "docker", "--config", path, "--bin-dir", lab.work / "bin"
        lab.output(*install)
        lab.output(*install, "--handler", "strict", "--policy", lab.etc / "policy.toml")
        lab.env["PATH"] += f":{lab.work}/bin"
        lab.start("dockerd", dockerd, "--config-file", path)

        def docker(*arguments):
            return lab.run("docker", "--host", address, *arguments)

        lab.wait_for("dockerd", lambda: not docker("version").returncode)
        archive = write_archive(lab.work / "docker.tar", rootfs, IMAGE, ["sh"], [])
        docker("load", "--input", archive).check_returncode()
        yield lambda *flags: docker("run", "--rm", "--network=none", *flags, IMAGE, *GPU_SCRIPT)


@pytest.mark.parametrize("runtime", ["ociwrap", "strict"])
def test_docker_run_gpus(docker, runtime):
    result = docker("--runtime", runtime, "--gpus", "device=1")
    assert result.stdout == WITH_GPU, result.stderr


def test_under_docker_the_variable_counts_only_with_the_nvidia_policy(docker):
    variable = "--env", "NVIDIA_VISIBLE_DEVICES=1"
    assert docker("--runtime=ociwrap", *variable).stdout == WITH_GPU
    assert docker("--runtime=strict", *variable).stdout.startswith("/dev/nvidia?\n")


def test_outside_ociwrap_dockers_hook_says_what_to_do(docker):
    result = docker("--gpus", "all")
    assert result.returncode != 0 and "--runtime=ociwrap" in result.stderr


def test_podman(rootfs, driver):
    packages = need(BUILD / "podman")
    with open_lab() as lab:
        program, config = copy_installation(lab.work / "prefix"), lab.work / "containers.conf"
        policy = f'extends = "nvidia"\nruntime = "{DEBIAN}/usr/sbin/runc"\n{driver.policy}'
        (lab.etc / "nvidia.toml").write_text(
            policy + 'force.env.TZ = "UTC"\ngates.host-pid = false'
        )
        original = f"""\
            [containers]
            default_ulimits = []  # the lab may not raise any
            [engine]
            conmon_path = ["{packages}/usr/bin/conmon"]
            cgroup_manager = "cgroupfs"
            events_logger = "none"
            lock_type = "file"
            tmp_dir = "/run/libpod"
        """
        config.write_text(original)
        lab.output(program, "install", "podman", "--default", "--config", config)
        libraries = f"{packages}/usr/lib/{platform.machine()}-linux-gnu"
        env = {"CONTAINERS_CONF": str(config), "LD_LIBRARY_PATH": libraries}
        image = shutil.copytree(rootfs, lab.work / "image", symlinks=True)

        def podman(*arguments):
            storage = "--storage-driver=vfs", "--root=/var/lib/podman", "--runroot=/run/podman"
            return lab.run(packages / "usr/bin/podman", *storage, *arguments, env=env)

        run = "run", "--network=none", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"
        result = podman(
            *run, "--rm", "-e", "NVIDIA_VISIBLE_DEVICES=1", "--rootfs", image, *GPU_SCRIPT
        )
        assert result.stdout == WITH_GPU, result.stderr
        assert "[gates.host-pid]" in podman(*run, "--pid=host", "--rootfs", image, "true").stderr
        podman(*run, "--detach", "--name=a", "--rootfs", image, "sleep", "600").check_returncode()
        assert podman("exec", "a", "sh", "-c", "echo $TZ").stdout == "UTC\n"
        podman("rm", "--force", "--time=0", "a").check_returncode()

        # As the toolkit's hooks.d file does, for every container.
        hook = {"path": str(program.with_name("nvidia-container-runtime-hook"))}
        document = {"version": "1.0.0", "hook": hook, "when": {"always": True}}
        (hooks := lab.work / "hooks.d").mkdir()
        (hooks / "nvidia.json").write_text(json.dumps(document | {"stages": ["prestart"]}))
        (lab.etc / "nvidia.toml").write_text(policy.replace('"nvidia"', '"default"', 1))
        asking = "--rm", "-e", "NVIDIA_VISIBLE_DEVICES=all", "--rootfs", image
        result = podman(f"--hooks-dir={hooks}", *run, *asking, *GPU_SCRIPT)
        assert result.stdout.startswith("/dev/nvidia?\n"), result.stderr
        lab.output(program, "uninstall", "podman", "--config", config)
        assert config.read_text() == original


def test_containerd_validates_the_result(labs):
    lab = labs("host")
    need(DEBIAN / "usr/bin/containerd")
    config = lab.work / "validated.toml"
    install = OCIWRAP, "install", "containerd", "--config", config
    broken = (
        'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\nmax_concurrent_downloads = "many"\n'
    )
    config.write_text(broken)
    result = lab.run(*install)
    assert result.returncode == 2 and "containerd rejects the new config" in result.stderr
    assert config.read_text() == broken
    config.write_text(broken.replace('"many"', "1"))
    printed = lab.output(*install)
    assert "systemctl restart containerd" in printed and "kind: RuntimeClass" in printed
    assert lab.output(*install).startswith("Nothing to change.")
