"""What comes with a GPU: files by capability, requirements, and the extras."""

import pytest

from ociwrap.nvidia.requirements import holds
from tests.support import specs, stand_in_host
from tests.support.findings import everything, ids
from tests.support.stand_in_driver import BY_VARIABLE, GPUS, VERSION, StandInDriver

HONOUR = "nvidia.honour-driver-capabilities = true\n"
UTILITY = {f"libnvidia-ml.so.{VERSION}", "nvidia-smi", "socket"}
COMPUTE = {f"libcuda.so.{VERSION}", "nvidia.icd", "nvidia-uvm", "nvidia-uvm-tools"}
GRAPHICS = {
    f"libEGL_nvidia.so.{VERSION}",
    "libnvidia-egl-gbm.so.1.1.2",
    "nvidia_icd.json",
    "10_nvidia.json",
    "renderD128",
    f"pci-{GPUS[0].address}-render",
}
DISPLAY = {"nvidia-modeset"}
VIDEO = {f"libnvidia-encode.so.{VERSION}", f"libvdpau_nvidia.so.{VERSION}"}
GPUCOMP = {f"libnvidia-gpucomp.so.{VERSION}"}
ALWAYS = {"nvidia3", "nvidiactl", ".host-nvidia", "gsp_ga10x.bin"}


@pytest.fixture(scope="module")
def full_driver(tmp_path_factory):
    driver = StandInDriver(tmp_path_factory.mktemp("driver"))
    driver.add_graphics()
    driver.write(f"sys/bus/pci/devices/{GPUS[0].address}/drm/renderD128/dev", "226:128\n")
    return driver


@pytest.fixture
def ask(judge, full_driver):
    """With the stand-in /dev for the driver's."""

    def ask(*variables, policy="", spec=None):
        roots = full_driver.policy.replace(f'dev-root = "{full_driver.root}"', 'dev-root = "/"')
        spec = specs.with_env(spec or specs.asking_for("0"), *variables)
        return judge(spec, roots + BY_VARIABLE + policy)

    return ask


def added(decision):
    paths = specs.destinations(decision.spec) + specs.node_paths(decision.spec)
    return {path.rpartition("/")[2] for path in set(paths) - set(specs.destinations(specs.pod()))}


@pytest.mark.parametrize(
    ("variables", "policy", "expected"),
    [
        (
            ["NVIDIA_DRIVER_CAPABILITIES=utility"],
            "",
            UTILITY | COMPUTE | GRAPHICS | DISPLAY | VIDEO | GPUCOMP,
        ),
        (["NVIDIA_DRIVER_CAPABILITIES=utility"], HONOUR, UTILITY),
        (["NVIDIA_DRIVER_CAPABILITIES=graphics"], HONOUR, GRAPHICS | GPUCOMP),
        (["NVIDIA_DRIVER_CAPABILITIES=video"], HONOUR, VIDEO | COMPUTE | GPUCOMP),
        ([], HONOUR, UTILITY | COMPUTE | GPUCOMP),
        (["CUDA_VERSION=8.0"], HONOUR, UTILITY | COMPUTE | GRAPHICS | DISPLAY | VIDEO | GPUCOMP),
        ([], 'nvidia.supported-driver-capabilities = "utility"', UTILITY),
    ],
)
def test_capabilities(ask, variables, policy, expected):
    assert added(ask(*variables, policy=policy)) == ALWAYS | expected


def test_an_unknown_capability_is_refused_only_when_they_are_honoured(ask):
    variable = "NVIDIA_DRIVER_CAPABILITIES=compute,cuda"
    assert (ask(variable).found.violations, everything(ask(variable, policy=HONOUR))) == (
        [],
        ["nvidia.capability"],
    )


@pytest.mark.usefixtures("rootfs")
def test_files_go_where_their_loaders_look(ask):
    decision = ask()
    spec = decision.spec
    assert {
        "/etc/vulkan/icd.d/nvidia_icd.json",
        "/usr/share/glvnd/egl_vendor.d/10_nvidia.json",
        "/etc/OpenCL/vendors/nvidia.icd",
        f"/lib/firmware/nvidia/{VERSION}/gsp_ga10x.bin",
    } < set(decision.plan.loader.links)
    assert "ro" not in specs.mount_at(spec, "/run/nvidia-persistenced/socket")["options"]


def test_no_name_is_made_in_the_hosts_own_dri_directory(ask):
    spec = specs.with_bind(specs.asking_for("0"), "/dev/dri", "/dev/dri")
    assert "by-path" not in str(ask(spec=spec, policy='devices.allow = "/dev/dri"').spec)


def test_a_socket_that_a_volume_shows_is_not_mounted_again(ask, full_driver):
    spec = specs.with_bind(specs.asking_for("0"), full_driver.root / "run", "/var/run")
    assert "socket" not in added(ask(spec=spec))


def test_a_link_in_place_of_the_mps_directory_is_not_mounted(judge, own_driver):
    mps, spec = own_driver.root / "tmp/nvidia-mps", specs.with_gpu_marker(specs.pod(), "0")
    mps.mkdir(parents=True)
    assert "nvidia-mps" in added(judge(spec, own_driver.policy))
    mps.rmdir()
    mps.symlink_to(own_driver.root)
    assert "nvidia-mps" not in added(judge(spec, own_driver.policy))


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("", True),
        ("cuda>=12.8.0", True),
        ("cuda>12.8", False),
        ("cuda<12.10,driver!=535", True),
        ("cuda>=13.0 brand=tesla,driver>=570 brand=NVIDIA,driver>=570,driver<571", True),
        ("cuda>=13.0 brand!=nvidia", False),
        ("arch=9 nonsense", True),
    ],
)
def test_requirement_expressions(expression, result):
    facts = {"cuda": "12.8", "driver": VERSION, "arch": "9.0", "brand": "nvidia"}
    assert holds(expression, facts) is result


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (["NVIDIA_REQUIRE_CUDA=cuda>=12.4", "NVIDIA_REQUIRE_JETPACK=x"], None),
        (["NVIDIA_REQUIRE_CUDA=cuda>=13.0"], "needs cuda>=13.0; this host has cuda 12.8"),
        (["NVIDIA_REQUIRE_CUDA=cuda>=13.0", "NVIDIA_DISABLE_REQUIRE=1"], None),
        (["CUDA_VERSION=12.9.1"], "CUDA_VERSION needs cuda>=12.9"),
        (["NVIDIA_REQUIRE_ARCH=arch>=10"], "arch 9.0"),
        (["NVIDIA_REQUIRE_X=brand>a"], '"brand>a" is no condition'),
    ],
)
def test_requirements_are_enforced_when_asked(ask, variables, cause):
    assert ask(*variables).found.violations == []
    found = ask(*variables, policy="nvidia.enforce-requirements = true").found.violations
    assert [cause in violation.message for violation in found] == ([True] if cause else [])


@pytest.fixture
def fabric(monkeypatch):
    names = "nvidia-fs0 infiniband/uverbs0 infiniband/rdma_cm nvidia-nvswitchctl gdrdrv"
    for minor, name in enumerate([*names.split(), "nvidia-caps-imex-channels/channel7"]):
        monkeypatch.setitem(stand_in_host.NODES, f"/dev/{name}", ("c", 120, minor, 0o666))


@pytest.mark.usefixtures("fabric")
@pytest.mark.parametrize(
    ("variable", "nodes"),
    [
        ("NVIDIA_GDS=enabled", {"nvidia-fs0"}),
        ("NVIDIA_MOFED=enabled", {"uverbs0", "rdma_cm"}),
        ("NVIDIA_NVSWITCH=enabled", {"nvidia-nvswitchctl"}),
        ("NVIDIA_GDRCOPY=enabled", {"gdrdrv"}),
        ("NVIDIA_IMEX_CHANNELS=7,all", {"channel7"}),
    ],
)
def test_an_extra_needs_the_operators_leave(ask, variable, nodes):
    ignored = ask(variable)
    [warning] = ignored.found.warnings[:1]
    assert added(ignored) == added(ask())
    assert (
        added(ask(variable, policy=str(warning.remedy))) - added(ask()) - {"udev", "cufile.json"}
        == nodes
    )


@pytest.mark.usefixtures("fabric")
def test_imex_by_mount_wins_and_a_missing_channel_refuses(ask):
    policy, variable = 'nvidia.allow-imex-channels = "*"', "NVIDIA_IMEX_CHANNELS=8"
    assert ids(ask(variable, policy=policy).found.violations) == ["nvidia.unknown-device"]
    marked = ask(
        variable, policy=policy, spec=specs.with_gpu_marker(specs.asking_for("0"), "imex/7")
    )
    assert "channel7" in added(marked) and not marked.found.violations


def test_mig_management_also_needs_privilege(ask):
    policy = 'nvidia.allow-extras = "mig-monitor"\ngates.privileged = true'
    variable = "NVIDIA_MIG_MONITOR_DEVICES=all"
    assert "nvidia-cap2" not in added(ask(variable, policy=policy))
    privileged = specs.with_capability(specs.asking_for("0"), "CAP_SYS_ADMIN")
    assert "nvidia-cap2" in added(ask(variable, policy=policy, spec=privileged))
