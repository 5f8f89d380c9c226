"""NVIDIA's real libraries and nvidia-smi, in real containers. No kernel module answers them."""

import shutil

import pytest

from integration.lab import distributions
from integration.lab.components import CUDA_COMPAT, need
from integration.lab.real_driver import RealDriver
from tests.support import specs
from tests.support.stand_in_driver import GPUS

pytestmark = pytest.mark.parametrize("container", ["runc-new", "crun-1.8"], indirect=True)


@pytest.fixture
def real(container):
    driver = RealDriver(container.bundle / "module")
    distributions.make("debian", container.rootfs)
    specs.with_gpu_marker(container.spec, GPUS[0].uuid)
    container.set_policy(driver.policy)
    return driver


def test_each_library_loads_by_each_of_its_names(container, real):
    files = [path for path in real.libraries.iterdir() if not path.is_symlink()]
    stems = [path.name.partition(".so")[0] for path in files]
    names = [f"{stem}.so{end}" for stem in stems for end in ("", ".1", f".{real.version}")]
    assert {"libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler"} <= set(stems)
    assert container.words(f"probe load {' '.join(names)}") == ["loaded"] * len(names)
    assert container.words("readlink -f /usr/lib/host-nvidia/libcuda.so.1")[0].endswith(
        real.version
    )


def test_nvidia_smi_finds_nvml_and_then_misses_only_the_kernel_module(container, real):
    assert container.run("nvidia-smi").stdout.startswith("Failed to initialize NVML")
    without = container.run("rm /etc/ld.so.cache /lib/*/libnvidia-ml*; nvidia-smi")
    assert "couldn't find libnvidia-ml.so" in without.stdout


@pytest.mark.parametrize("place", ["image", "volume"])
def test_real_forward_compatibility(container, real, place):
    hosts = int(container.words("loads")[0])
    if place == "image":
        shutil.copytree(
            need(CUDA_COMPAT), container.rootfs / "usr/local/cuda/compat", symlinks=True
        )
    else:
        specs.with_bind(container.spec, need(CUDA_COMPAT), "/usr/local/cuda/compat", "rbind", "ro")
    script = "loads; ldconfig -p | grep -c 'ptxjitcompiler.so.1 .*/compat/'"
    newer, count = map(int, container.words(script))
    assert (newer > hosts, count) == (True, 1)
    facts = real.module.root / f"proc/driver/nvidia/gpus/{GPUS[0].address}/information"
    facts.write_text(facts.read_text().replace("Stand-in GPU", "NVIDIA GeForce RTX 3060"))
    assert container.words("loads") == [str(hosts)]
