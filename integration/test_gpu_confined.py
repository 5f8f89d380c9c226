"""A process that may read only the usual directories has the stand-in driver's files."""

import pytest

from integration.lab import distributions
from tests.support import specs
from tests.support.stand_in_driver import (
    CUDA_VERSION,
    MULTIARCH,
    VERSION,
    compile_library,
    cuda_source,
)

HOSTS = str(CUDA_VERSION)
USUAL = ("/bin", "/etc", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/share")
ICD = "/etc/vulkan/icd.d/nvidia_icd.json"
USE_ALL = f"loads; nvidia-smi | grep -o {VERSION}; cat {ICD}"
ALL_USED = [HOSTS, VERSION, "stand-in"]
pytestmark = pytest.mark.parametrize("container", ["runc-new", "crun-1.8"], indirect=True)


@pytest.fixture
def gpu_container(container, own_driver):
    own_driver.add_graphics()
    distributions.make("debian", container.rootfs)
    specs.with_gpu_marker(container.spec, "0")
    container.set_policy(own_driver.policy)
    return container


def confined(container, script, directories=USUAL):
    control = "echo >/tmp/outside; probe open r /tmp/outside"
    words = container.words(f"probe confine {':'.join(directories)} sh -c '{control}; {script}'")
    if words == ["no-landlock"]:
        pytest.skip("this kernel lacks Landlock")
    assert words[0] == "EACCES"
    return words[1:]


@pytest.mark.parametrize("usr_lib", ["missing", "merged", "link"])
def test_under_landlock(gpu_container, usr_lib):
    root = gpu_container.rootfs
    (root / "usr").mkdir(exist_ok=True)
    if usr_lib == "merged":
        (root / "lib").rename(root / "usr/lib")
        (root / "lib").symlink_to("usr/lib")
    elif usr_lib == "link":
        (root / "usr/lib").symlink_to("/lib")
    gpu_container.spec["root"]["readonly"] = True
    specs.with_bind(gpu_container.spec, root / "tmp", "/tmp", "rbind", "rw")
    assert confined(gpu_container, USE_ALL) == ALL_USED


@pytest.mark.parametrize("covered", ["/usr", "/usr/lib"])
def test_under_landlock_with_a_volume_in_the_way(gpu_container, covered):
    volume = gpu_container.bundle / "volume"
    volume.mkdir()
    specs.with_bind(gpu_container.spec, volume, covered, "rbind", "rw")
    assert confined(gpu_container, USE_ALL, (*USUAL, "/usr")) == ALL_USED


def test_every_link_leads_to_a_file_below_usr_lib(gpu_container):
    links = "find /etc /lib /usr -type l \\( -name '*nvidia*' -o -name 'libcuda*' \\)"
    resolved = gpu_container.words(f"{links} | xargs -n1 realpath")
    assert {"nvidia-smi", "nvidia_icd.json", f"libcuda.so.{VERSION}"} < {
        path.rpartition("/")[2] for path in resolved
    }
    assert [path for path in resolved if not path.startswith("/usr/lib/")] == []


def test_a_read_only_volume_over_usr_lib_does_not_stop_the_container(gpu_container):
    volume = gpu_container.bundle / "volume"
    volume.mkdir()
    specs.with_bind(gpu_container.spec, volume, "/usr/lib", "rbind", "ro")
    assert gpu_container.run(f"cat {ICD}").stdout == "stand-in\n"


def test_a_root_from_the_last_release(gpu_container, own_driver, released):
    """Its container still runs, and the image has a libcuda of its own."""
    container, root = gpu_container, gpu_container.rootfs
    compile_library(cuda_source(9000), root / MULTIARCH / "libcuda.so.418", "libcuda.so.1")
    distributions.refresh_cache(root)
    container.set_policy(own_driver.roots)  # that release knows no later key
    container.start(program=released)
    first, container.id = container.id, f"{container.id}-second"
    container.spec["linux"]["cgroupsPath"] += "-second"
    try:
        for _ in range(2):
            *used, place = container.words(f"{USE_ALL}; realpath /usr/bin/nvidia-smi")
            assert used == ALL_USED and place.startswith("/usr/lib/")
        assert container.words_unwrapped("loads") == ["9000"]
    finally:
        container.id = first
    assert container.exec(USE_ALL) == ALL_USED
