"""What is done to an image so that the driver loads. integration/ has the real loaders."""

import json
import os
import platform
import shutil
import subprocess

import pytest

from ociwrap.host.ld_cache import with_libraries
from tests.support import cdi_files, specs
from tests.support.findings import ids
from tests.support.stand_in_driver import GPUS, MULTIARCH, VERSION, compile_library, with_note
from tests.support.wrapper import recorded, refusal

LDCONFIG = shutil.which("ldconfig", path="/usr/sbin:/sbin")
OURS = "/usr/lib/host-nvidia/libcuda.so.1"
FILE = f"/usr/lib/.host-nvidia/libcuda.so.{VERSION}"
COMPAT = "/usr/local/cuda/compat"


@pytest.fixture
def image(wrapper, driver):
    wrapper.set_policy(driver.policy)
    wrapper.set_spec(specs.with_gpu_marker(specs.pod(), GPUS[0].uuid))
    (wrapper.bundle / "rootfs").mkdir()
    return wrapper.bundle / "rootfs"


def listed(cache):
    """As glibc's own program reads it."""
    text = subprocess.check_output([LDCONFIG, "-p", "-C", cache], text=True)
    return [(line.split()[0], line.split()[-1]) for line in text.splitlines() if "=>" in line]


@pytest.mark.parametrize("form", ["new", "compat"])
def test_the_cache_comes_out_as_ldconfig_would_order_it(tmp_path, form):
    names = [
        "libz.so.1",
        "libcuda.so.1",
        "libcuda.so.10",
        "libcuda.so",
        "libcuda2.so.1",
        "libA.so.9",
    ]

    def build(present):
        root = tmp_path / str(len(present))
        for name in present:
            compile_library("int unused;", root / "lib" / name, name)
        compile_library("int unused;", root / "lib/glibc-hwcaps/x86-64-v3/libz.so.1", "libz.so.1")
        (root / "etc").mkdir()
        (root / "etc/ld.so.conf").touch()
        subprocess.run([LDCONFIG, "-r", root, "-c", form], check=True)
        return root / "etc/ld.so.cache"

    whole, part = build(names), build(names[::2])
    added = {name: f"/lib/{name}" for name in names[1:]}
    part.write_bytes(with_libraries(part.read_bytes(), added, platform.machine()))
    assert listed(part) == listed(whole)
    assert with_libraries(part.read_bytes(), added, platform.machine()) == part.read_bytes()
    assert '"x86-64-v3"' in subprocess.check_output([LDCONFIG, "-p", "-C", part], text=True)


@pytest.mark.parametrize("directory", [MULTIARCH, "usr/lib64"])
def test_links_go_beside_the_images_libc_and_its_own_file_is_kept(wrapper, image, directory):
    (image / directory).mkdir(parents=True)
    for name in ("libc.so.6", "libcuda.so.1"):
        (image / directory / name).write_text("the image's")
    recorded(wrapper.create())
    for name in ("libcuda.so", "libcuda.so.1", f"libcuda.so.{VERSION}"):
        assert os.readlink(image / directory / name) == FILE
    assert os.readlink(image / OURS[1:]) == FILE
    assert (image / directory / ".libcuda.so.1.replaced").read_text() == "the image's"
    cached = dict(listed(image / "etc/ld.so.cache"))
    assert (cached["libcuda.so.1"], cached["libcuda.so"]) == (OURS, f"/{directory}/libcuda.so")
    assert cached["libnvidia-ml.so"] == f"/{directory}/libnvidia-ml.so"


def test_a_check_and_a_refusal_leave_the_image_alone(wrapper, image):
    assert "nvidia.loader" in wrapper("spec", "--check", wrapper.bundle).stdout
    wrapper.set_spec(specs.without_namespace(wrapper.spec, "pid"))
    refusal(wrapper.create())
    assert os.listdir(image) == []


@pytest.mark.parametrize(
    "link", ["etc", "usr", "usr/lib", "etc/ld.so.cache", "usr/lib/libcuda.so.1"]
)
@pytest.mark.parametrize("climb", ["", "../" * 30])
def test_links_out_of_the_image_change_nothing_outside(wrapper, image, link, climb):
    outside = wrapper.directory / "outside"
    outside.mkdir()
    (outside / "file").write_text("kept")
    (image / link).parent.mkdir(parents=True, exist_ok=True)
    (image / link).symlink_to(f"{climb}{outside / 'file' if '.so' in link else outside}")
    recorded(wrapper.create())
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "kept")]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, None),
        (os.mkdir, "Is a directory"),
        (lambda p: p.write_bytes(bytes(9 << 20)), "limit of 8 MiB"),
    ],
)
def test_something_else_in_place_of_the_cache(wrapper, image, make, cause):
    (image / "etc").mkdir()
    make(image / "etc/ld.so.cache")
    if cause:
        line = refusal(wrapper.create())
        assert "[nvidia.loader]" in line and "/etc/ld.so.cache: " in line and cause in line
    else:
        recorded(wrapper.create())
    assert [name for name in os.listdir(image / "etc") if "conf" not in name] == ["ld.so.cache"]


@pytest.mark.parametrize(
    ("versions", "drivers", "is_used"),
    [
        (["580.1"], None, True),
        (["570.99"], None, False),
        (["570.99"], [535, 570], True),
        (["570.1"], [570], False),
        (["580.1"], [535], False),
        (["580.1", "590.1"], None, False),
    ],
)
def test_forward_compatibility(wrapper, image, versions, drivers, is_used):
    source = with_note("int unused;", json.dumps({"driver": drivers})) if drivers else "int unused;"
    for version in versions:
        compile_library(source, image / COMPAT[1:] / f"libcuda.so.{version}", "libcuda.so.1")
    recorded(wrapper.create())
    found = dict(listed(image / "etc/ld.so.cache"))
    assert found["libcuda.so.1"] == (f"{COMPAT}/libcuda.so.1" if is_used else OURS)
    assert found["libcuda.so"].startswith(COMPAT) == is_used
    assert not any(str(image) in mount["source"] for mount in wrapper.spec["mounts"])


def compat_hook(*flags):
    hook = cdi_files.nvidia_hook("enable-cuda-compat", *flags)
    hooks = hook, cdi_files.nvidia_hook("update-ldcache")
    applied = [{key: one[key] for key in ("path", "args")} for one in hooks]
    return specs.pod() | {"hooks": {"createContainer": applied}}


@pytest.mark.parametrize(
    ("flags", "has_note", "is_used"),
    [
        (["--host-cuda-version=12.6"], True, True),
        (["--host-cuda-version", "13.0"], True, False),
        (["--host-cuda-version=12.6", "--host-driver-version=550.1"], True, False),
        (["--host-cuda-version=12.6", "--host-driver-version=550.1"], False, False),
        (["--host-driver-version=550.1"], False, True),
        ([], True, False),
    ],
)
def test_the_hook_may_go_by_cudas_version(judge, rootfs, flags, has_note, is_used):
    note = json.dumps({"CUDA version": "13.0", "driver": [535]})
    source = with_note("int unused;", note) if has_note else "int unused;"
    compile_library(source, rootfs / COMPAT[1:] / "libcuda.so.580.1", "libcuda.so.1")
    decision = judge(compat_hook(*flags))
    assert ("nvidia.cuda-compat" in ids(decision.found.edits)) == is_used
    assert decision.found.warnings == []


@pytest.mark.parametrize(
    ("mounted_at", "link"),
    [(COMPAT, None), ("/usr/local", None), ("/opt/cuda/compat", "/opt/cuda"), (COMPAT, "cuda-13")],
)
def test_newer_libraries_on_a_volume(judge, driver, rootfs, tmp_path, mounted_at, link):
    below = "cuda/compat" if mounted_at == "/usr/local" else ""
    compile_library("int unused;", tmp_path / "volume" / below / "libcuda.so.580.1", "libcuda.so.1")
    if link:
        (rootfs / "usr/local").mkdir(parents=True)
        (rootfs / "usr/local/cuda").symlink_to(link)
    spec = specs.with_bind(specs.with_gpu_marker(specs.pod(), "0"), tmp_path / "volume", mounted_at)
    libraries = judge(spec, driver.policy).plan.loader.libraries
    assert libraries["libcuda.so.1"] == f"{COMPAT}/libcuda.so.1"


def test_a_volume_that_hides_the_images_newer_libraries(judge, driver, rootfs, tmp_path):
    compile_library("int unused;", rootfs / COMPAT[1:] / "libcuda.so.580.1", "libcuda.so.1")
    (tmp_path / "empty").mkdir()
    spec = specs.with_bind(specs.with_gpu_marker(specs.pod(), "0"), tmp_path / "empty", COMPAT)
    assert judge(spec, driver.policy).plan.loader.libraries["libcuda.so.1"] == OURS


@pytest.mark.parametrize("model", ["NVIDIA GeForce RTX 4090", "NVIDIA TITAN RTX"])
def test_a_consumer_card_keeps_the_hosts_libcuda(judge, own_driver, rootfs, model):
    compile_library("int unused;", rootfs / COMPAT[1:] / "libcuda.so.580.1", "libcuda.so.1")
    facts = own_driver.root / f"proc/driver/nvidia/gpus/{GPUS[0].address}/information"
    facts.write_text(facts.read_text().replace("Stand-in GPU", model))
    found = [
        judge(specs.with_gpu_marker(specs.pod(), name), own_driver.policy).plan.loader.libraries
        for name in ("0", "all", "1")
    ]
    assert [one["libcuda.so.1"] for one in found] == [OURS, OURS, f"{COMPAT}/libcuda.so.1"]


def test_egl_is_told_which_gpus_are_the_containers(wrapper, image, own_driver):
    own_driver.add_graphics()
    wrapper.set_policy(own_driver.policy)
    recorded(wrapper.create())
    assert (image / MULTIARCH / "libEGL_nvidia.so.0").is_symlink()  # as on the host, for ICD files
    [profile] = (image / "etc/nvidia").rglob("*.conf")
    assert '"EGLVisibleDGPUDevices", 0x8]' in profile.read_text()
