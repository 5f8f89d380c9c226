"""podman 5 as root and without, and podman 4.3, after `install podman --default`."""

import json

import pytest

from integration.lab.components import RUNTIMES, need
from integration.lab.container import Container
from integration.lab.lab import open_lab
from integration.lab.podman import Podman
from integration.lab.server import serving
from tests.support import specs
from tests.support.stand_in_driver import CUDA_VERSION, StandInDriver
from tests.support.wrapper import refusal

GPU_SCRIPT = "echo /dev/nvidia?; probe cuda"
INSTALL = "install", "podman", "--default", "--policy=/etc/ociwrap/policy.toml"


@pytest.fixture(scope="module", params=["5", "5-rootless", "4"])
def podman(request, rootfs):
    with open_lab() as lab:
        podman = Podman(lab, rootfs, request.param[0], "rootless" in request.param)
        podman.driver = StandInDriver(lab.work / "driver")
        set_policy(podman, "")
        podman.as_its_user(podman.program, *INSTALL).check_returncode()
        yield podman


def set_policy(podman, text):
    (podman.lab.etc / "policy.toml").write_text(f"{text}\n{podman.driver.policy}")


def test_run_and_exec(podman):
    set_policy(podman, 'force.env.TZ = "UTC"')
    assert podman.run("echo $TZ", "--rm").stdout == "UTC\n"
    refused = podman.run("true", "--rm", "--pid=host")
    assert refused.returncode == 126 and "[gates.host-pid]" in refused.stderr
    container = podman.run("sleep 600", "--detach").stdout.strip()
    assert podman("exec", container, "sh", "-c", "echo $TZ").stdout == "UTC\n"
    absent = podman("exec", container, "/absent")
    assert absent.returncode == 127 and "no such file or directory" in absent.stderr
    podman("rm", "--force", "--time=0", container).check_returncode()


def test_its_own_binds_and_volumes_pass_the_default_policy(podman):
    set_policy(podman, "")
    own = podman.run("touch /a/a /b/b", "--rm", "--volume=named:/a", "--volume=/b")
    assert (own.returncode, own.stderr) == (0, "")
    system = podman.run("true", "--rm", "--volume=/etc:/a")
    assert ("[gates.system-binds]" in system.stderr) != podman.is_rootless


def test_a_server_takes_only_roots_creates(podman):
    set_policy(podman, 'force.env.TZ = "UTC"')
    with serving(podman.lab, podman.program) as taken:
        assert podman.run("echo $TZ", "--rm").stdout == "UTC\n"
        podman.lab.wait_for("the call", lambda: bool(taken()) != podman.is_rootless)


def test_a_build_needs_writable_cgroups_only_as_root(podman):
    set_policy(podman, policy := 'force.env.TZ = "UTC"')
    if not podman.is_rootless:
        assert "(to allow: gates.writable-cgroups = true)" in podman.build("true").stderr
        set_policy(podman, f"{policy}\ngates.writable-cgroups = true")
    built = podman.build("echo built in $TZ")
    assert built.returncode == 0 and "built in UTC" in built.stdout, built.stderr
    assert "[gates.privileged]" in podman.run("true", "--rm", "--privileged").stderr


@pytest.fixture
def host_nodes(podman, rootfs):
    if podman.is_rootless:  # only root can make the host's device nodes, as any first use does
        container = Container(podman.lab, podman.runc, rootfs)
        container.set_policy(podman.driver.policy)
        specs.with_gpu_marker(container.spec, "1")
        container.words("true")


@pytest.mark.usefixtures("host_nodes")
def test_a_gpu_by_its_cdi_name_once_the_offered_file_is_written(podman):
    def run(*flags):
        image_says = "--env=NVIDIA_VISIBLE_DEVICES=all"
        return podman.run(GPU_SCRIPT, "--rm", "--device=nvidia.com/gpu=1", image_says, *flags)

    def uninstall_says(*flags):
        result = podman.as_its_user(podman.program, "uninstall", "podman", "--dry-run", *flags)
        result.check_returncode()
        return result.stdout

    set_policy(podman, 'extends = "nvidia"')
    assert "unresolvable CDI devices" in run().stderr
    offer = podman.as_its_user(podman.program, *INSTALL).stdout
    command = offer.partition("run as root: ociwrap ")[2].partition("\n")[0]
    podman.lab.output(podman.program, *command.split())
    try:
        assert "cdi generate" not in podman.as_its_user(podman.program, *INSTALL).stdout
        result = run()
        assert result.stdout == f"/dev/nvidia0\nlibcuda.so.1 loaded, version {CUDA_VERSION}\n"
        assert "this-GPU-needs-the-ociwrap-runtime" in run("--runtime=runc").stderr
        assert "/etc/cdi/nvidia.yaml work only under ociwrap" in uninstall_says()
        assert "/etc/cdi" not in uninstall_says("--handler=another")
        podman.lab.output("touch", saved := "/etc/cdi/nvidia.yaml.before-ociwrap")
        assert f"move {saved} back" in uninstall_says("--handler=ociwrap")
    finally:
        podman.lab.output("rm", "-r", "/etc/cdi")
    assert "/etc/cdi" not in uninstall_says()


@pytest.mark.usefixtures("host_nodes")
def test_a_gpu(podman):
    set_policy(podman, 'extends = "nvidia"')
    result = podman.run(GPU_SCRIPT, "--rm", "--env=NVIDIA_VISIBLE_DEVICES=1")
    assert result.stdout == f"/dev/nvidia0\nlibcuda.so.1 loaded, version {CUDA_VERSION}\n", (
        result.stderr
    )


def test_the_offered_command_names_the_handlers_policy(podman):
    set_policy(podman, "not TOML")
    (path := podman.lab.etc / "gpus.toml").write_text(podman.driver.policy)
    flags = "--dry-run", f"--policy=/etc/ociwrap/{path.name}"
    offer = podman.as_its_user(podman.program, "install", "podman", *flags).stdout
    command = offer.partition("run as root: ociwrap ")[2].partition("\n")[0]
    try:
        assert "name: '2'" in podman.lab.output(podman.program, *command.split(), "--output=-")
    finally:
        set_policy(podman, "")


def test_install_says_when_the_main_policy_will_not_hold(podman):
    said = podman.as_its_user(podman.program, "install", "podman", "--dry-run").stdout
    assert "policy.toml does not hold here" in said


def test_the_toolkits_hook_for_every_container_is_no_request(podman):
    hook = {"path": str(podman.program.with_name("nvidia-container-runtime-hook"))}
    document = {"version": "1.0.0", "hook": hook, "when": {"always": True}, "stages": ["prestart"]}
    (hooks := podman.lab.work / "hooks.d").mkdir()
    (hooks / "nvidia.json").write_text(json.dumps(document))
    set_policy(podman, "")
    result = podman.run(
        GPU_SCRIPT, "--rm", f"--hooks-dir={hooks}", "--env=NVIDIA_VISIBLE_DEVICES=all"
    )
    assert result.stdout.startswith("/dev/nvidia?\n"), result.stderr


@pytest.mark.parametrize("version", ["4", "5"])
def test_in_and_out_of_the_operators_own_file(rootfs, version):
    with open_lab() as lab:
        podman, config = Podman(lab, rootfs, version), "/etc/containers/containers.conf"
        original, crun = lab.path(config).read_text(), need(RUNTIMES["conda-crun"])
        (lab.etc / "policy.toml").write_text(f'runtime = "{crun}"')
        printed = lab.output(podman.program, *INSTALL, "--config", config)
        assert f"will run {crun}, where podman uses {podman.runc}" in printed
        assert lab.path(config).read_text().count('"ociwrap"') == 3  # the default, and two lists
        lab.output(podman.program, "uninstall", "podman", "--config", config)
        assert lab.path(config).read_text() == original


@pytest.mark.parametrize("version", ["4", "5"])
def test_under_crun_cgroups_can_be_disabled(rootfs, version):
    with open_lab("pure") as lab:
        podman = Podman(lab, rootfs, version)
        (lab.etc / "policy.toml").write_text(f'runtime = "{need(RUNTIMES["conda-crun"])}"')
        lab.output(podman.program, *INSTALL)
        result = podman.run("echo ran", "--rm", "--cgroups=disabled")
        assert result.stdout == "ran\n", result.stderr


def test_a_default_that_podman_would_not_use_is_not_done(rootfs):
    with open_lab() as lab:
        podman, directory = Podman(lab, rootfs, "5"), lab.path("/etc/containers/containers.conf.d")
        directory.mkdir()
        (directory / "99-later.conf").write_text('[engine]\nruntime = "runc"\n')
        message = refusal(lab.run(podman.program, "install", "podman", "--default"), 2)
        assert message.startswith(f"every file was put back: podman would use {podman.runc}")
        assert [path.name for path in directory.iterdir()] == ["99-later.conf"]


def test_a_user_who_cannot_write_beside_the_program(rootfs):
    with open_lab() as lab:
        podman = Podman(lab, rootfs, "5", is_rootless=True)
        installed = podman.as_its_user(
            podman.program, "install", "podman", "--default", "--policy=default"
        )
        assert "link /run/user/.local/bin/ociwrap-default" in installed.stdout, installed.stderr
        assert "refused by policy default" in podman.run("true", "--rm", "--pid=host").stderr
        assert (
            "cannot stop or remove"
            in podman.as_its_user(podman.program, "uninstall", "podman").stdout
        )
