"""The stand-in driver loads in each kind of image, under that image's own loader."""

import pytest

from integration.lab import distributions
from tests.support import cdi_files, specs
from tests.support.stand_in_driver import (
    CUDA_VERSION,
    MULTIARCH,
    VERSION,
    compile_library,
    cuda_source,
)
from tests.support.wrapper import refusal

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


@pytest.fixture
def discovering(container, own_driver):
    own_driver.add_graphics()
    distributions.make("debian", container.rootfs)
    specs.with_gpu_marker(container.spec, "0")
    container.set_policy(own_driver.policy)
    return container


def test_no_empty_file_of_the_drivers_is_left_in_the_image(discovering):
    def empty():
        found = discovering.rootfs.rglob("*")
        return {p for p in found if not p.is_symlink() and p.is_file() and not p.stat().st_size}

    before = empty()
    assert discovering.words("nvidia-smi")[-1] == VERSION
    assert {path.name for path in empty() - before} == {"0"}  # the request's own mount point


def test_a_file_can_be_written_through_a_link_that_is_left(discovering):
    discovering.words("true")
    assert discovering.words_unwrapped("echo a >/usr/bin/nvidia-smi; cat /usr/bin/nvidia-smi") == [
        "a"
    ]


def test_ldconfig_inside_keeps_the_order_of_the_images_own_libraries(discovering):
    root, directories = discovering.rootfs, ("usr/local/lib", f"lib/{MULTIARCH.rpartition('/')[2]}")
    for directory in directories:
        compile_library("int unused;", root / directory / "libown.so.1", "libown.so.1")
    (root / "etc/ld.so.conf.d/libc.conf").write_text("".join(f"/{one}\n" for one in directories))
    first = discovering.words("ldconfig; ldconfig -p | grep libown | head -1")[-1]
    assert first == "/usr/local/lib/libown.so.1"


def test_each_name_leads_to_the_versioned_file(discovering):
    script = "ldconfig -p | awk '/libnvidia-ml/ { print $NF }' | xargs -n1 readlink -f"
    assert discovering.words(script) == [f"/usr/lib/.host-nvidia/libnvidia-ml.so.{VERSION}"] * 2


def test_what_the_toolkit_left_behind_hides_no_name(discovering):
    directory = discovering.rootfs / "usr/local/lib"
    old = compile_library(cuda_source(9000), directory / "libnvidia-ml.so.418", "libnvidia-ml.so.1")
    (directory / "libnvidia-ml.so").symlink_to("libnvidia-ml.so.1")
    (discovering.rootfs / "etc/ld.so.conf.d/left.conf").write_text("/usr/local/lib\n")
    distributions.refresh_cache(discovering.rootfs)
    old.write_bytes(b"")
    assert discovering.words("probe load libnvidia-ml.so libnvidia-ml.so.1") == ["loaded"] * 2


@pytest.mark.parametrize("directory", [MULTIARCH, "usr/local/lib"])
def test_a_later_plain_container_on_the_same_root_has_the_images_own_library(
    discovering, directory
):
    root = discovering.rootfs
    compile_library(cuda_source(9000), root / directory / "libcuda.so.418.56", "libcuda.so.1")
    (root / "etc/ld.so.conf.d/own.conf").write_text(f"/{directory}\n")
    distributions.refresh_cache(root)
    for _ in range(2):
        assert discovering.words("loads") == HOSTS
        assert discovering.words_unwrapped("loads") == ["9000"]


def test_two_containers_on_one_root_each_keep_their_egl_profile(discovering):
    script = "grep -o '0x[0-9]*' /etc/nvidia/*/*.conf"
    discovering.start()
    first, discovering.id = discovering.id, f"{discovering.id}-second"
    discovering.spec["mounts"].pop()
    specs.with_gpu_marker(discovering.spec, "1")
    discovering.spec["linux"]["cgroupsPath"] += "-second"
    second, discovering.id = discovering.words(script), first
    assert (discovering.exec(script), second) == (["0x8"], ["0x1"])


def test_a_root_that_once_had_the_driver_takes_it_from_a_cdi_file_too(discovering, own_driver):
    assert discovering.words("loads") == HOSTS
    document = cdi_files.nvidia_document(own_driver, f"/{MULTIARCH}")
    cdi_files.write(discovering.bundle / "cdi/nvidia.yaml", document)
    discovering.set_policy(f'{own_driver.policy}cdi.spec-dirs = "{discovering.bundle}/cdi"')
    discovering.spec["mounts"].pop()
    specs.with_gpu_marker(discovering.spec, "cdi/nvidia.com/gpu/0")
    assert discovering.words("loads; nvidia-smi")[::4] == [*HOSTS, VERSION]


def test_a_check_and_a_create_both_refuse_a_root_that_the_host_cannot_write(discovering):
    root = discovering.rootfs
    discovering.prelude = f"mount --bind -o ro {root} {root}"
    assert "is read-only on the host" in refusal(discovering.run("true"))
    checked = discovering.call("spec", "--check", discovering.bundle)
    assert checked.returncode == 1 and "nvidia.loader" in checked.stdout
