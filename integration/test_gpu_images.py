"""The stand-in driver loads in each kind of image, under that image's own loader."""

import pytest

from integration.lab import distributions
from tests.support import cdi_files, specs
from tests.support.stand_in_driver import CUDA_VERSION, MULTIARCH, compile_library, cuda_source

HOSTS = [str(CUDA_VERSION)]
WITH_LDCONFIG = ["debian", "fedora"]
# What an image does depends little on the runtime.
pytestmark = pytest.mark.parametrize("container", ["runc-1.1", "crun-1.8"], indirect=True)


@pytest.fixture(params=["discovered", "cdi-file"])
def gpu_container(request, container, driver):
    specs.with_gpu_marker(container.spec, "cdi/nvidia.com/gpu/0")
    if request.param == "cdi-file":
        cdi_files.write(container.bundle / "cdi/nvidia.yaml", cdi_files.nvidia_document(driver))
    container.set_policy(f'{driver.policy}cdi.spec-dirs = "{container.bundle}/cdi"')
    return container


@pytest.mark.parametrize("family", [*WITH_LDCONFIG, "musl", "distroless"])
def test_a_user_loads_it_on_a_read_only_root(gpu_container, family):
    distributions.make(family, gpu_container.rootfs)
    gpu_container.spec["root"]["readonly"] = True
    gpu_container.spec["process"]["user"] = {"uid": 1000, "gid": 1000}
    assert gpu_container.words("loads; ls /dev/nvidia?") == [*HOSTS, "/dev/nvidia3"]


@pytest.mark.parametrize("family", WITH_LDCONFIG)
@pytest.mark.parametrize("leftover", [None, "old", "empty"])
def test_the_cache_lists_it_and_ldconfig_still_works(gpu_container, family, leftover):
    root = gpu_container.rootfs
    distributions.make(family, root)
    directory = root / ("usr/lib64" if family == "fedora" else MULTIARCH)
    if leftover:
        old = compile_library(cuda_source(9000), directory / "libcuda.so.418.56", "libcuda.so.1")
        distributions.refresh_cache(root)
        assert gpu_container.words_unwrapped("loads") == ["9000"]
        if leftover == "empty":
            old.write_bytes(b"")
    look = (
        "loads; ldconfig -p | grep -q 'libcuda.so.1 (libc6' && ldconfig -p | grep -c 'libc.so.6 ('"
    )
    quiet = "2>/dev/null" if leftover == "empty" else ""  # it complains of the image's empty file
    assert gpu_container.words(f"{look}; ldconfig {quiet} && {look}") == [*HOSTS, "1"] * 2


@pytest.mark.parametrize("family", ["debian", "musl"])
def test_forward_compatibility(gpu_container, family):
    distributions.make(family, gpu_container.rootfs)
    path = gpu_container.rootfs / "usr/local/cuda-13.0/compat/libcuda.so.580.65.06"
    compile_library(cuda_source(13000), path, "libcuda.so.1")
    (gpu_container.rootfs / "usr/local/cuda").symlink_to("/usr/local/cuda-13.0")
    again = "ldconfig" if family == "debian" else "true"
    assert gpu_container.words(f"loads; {again}; loads") == ["13000", "13000"]
    gpu_container.policy.write_text(
        gpu_container.policy.read_text() + "\nnvidia.cuda-compat = false"
    )
    assert gpu_container.words("loads") == HOSTS


def test_links_out_of_the_root_change_nothing_on_the_host(gpu_container):
    root, outside = gpu_container.rootfs, gpu_container.bundle / "outside"
    distributions.make("distroless", root)
    outside.mkdir()
    (root / "outside").mkdir()  # crun mounts nothing below a dangling link
    (root / "etc").symlink_to(outside)
    (root / "usr").symlink_to("../outside")
    assert gpu_container.words("loads") == HOSTS
    assert list(outside.iterdir()) == []


def test_no_empty_library_is_left_in_the_image(container, driver):
    specs.with_gpu_marker(container.spec, "0")
    container.set_policy(driver.policy)
    container.words("probe cuda")
    assert [
        p for p in container.rootfs.rglob("lib*.so*") if p.is_file() and not p.stat().st_size
    ] == []
