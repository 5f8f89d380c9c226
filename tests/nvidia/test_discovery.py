"""Finding the driver: its layouts, NVML, the caches, and `gpu list`."""

import json
import platform
import time

import pytest

from ociwrap.host.ld_cache import with_libraries
from ociwrap.host.machine import Machine
from ociwrap.nvidia import installation
from tests.support import specs
from tests.support.stand_in_driver import (
    BY_VARIABLE,
    GPUS,
    MAJOR,
    MIGS,
    MULTIARCH,
    VERSION,
    StandInDriver,
    compile_library,
    lay_out_recorded_driver,
)
from tests.support.wrapper import recorded, refusal


def create(wrapper, driver, name):
    wrapper.set_policy(driver.policy + BY_VARIABLE)
    wrapper.set_spec(specs.asking_for(name))
    return wrapper.create()


def first_node(wrapper, driver, name):
    recorded(create(wrapper, driver, name))
    return specs.node_paths(wrapper.spec)[0]


@pytest.mark.parametrize(
    ("libraries", "programs"),
    [
        (f"usr/lib/{platform.machine()}-linux-gnu/nvidia/current", "usr/bin"),
        ("usr/lib64", "usr/bin"),
        ("lib64", "bin"),
    ],
    ids=["Debian", "Fedora", "usr-local-nvidia"],
)
def test_layouts(judge, tmp_path, libraries, programs):
    driver = StandInDriver(tmp_path / "driver", libraries, programs)
    spec = judge(specs.with_gpu_marker(specs.pod(), "0"), driver.policy).spec
    sources = [mount["source"] for mount in spec["mounts"]]
    assert sources.count(f"{driver.root}/{libraries}/libcuda.so.{VERSION}") == 1
    assert f"{driver.root}/{programs}/nvidia-smi" in sources


def test_an_index_is_nvmls_and_a_lost_gpu_keeps_its_own(wrapper, own_driver):
    own_driver.set_nvml(f"gpu {GPUS[2].uuid} 1 0", "lost - 0 0", f"gpu {GPUS[0].uuid} 3 0")
    assert [first_node(wrapper, own_driver, name) for name in "02"] == [
        "/dev/nvidia1",
        "/dev/nvidia3",
    ]
    assert "[nvidia.unknown-device]" in refusal(create(wrapper, own_driver, "1"))


def test_a_uuid_needs_no_nvml_and_a_failure_is_not_cached(wrapper, own_driver):
    (own_driver.root / "nvml").rename(own_driver.root / "away")
    assert first_node(wrapper, own_driver, GPUS[0].uuid) == "/dev/nvidia3"
    assert own_driver.nvml_starts == 0
    assert "NVML failed (Driver Not Loaded)" in refusal(create(wrapper, own_driver, "0"))
    (own_driver.root / "away").rename(own_driver.root / "nvml")
    assert first_node(wrapper, own_driver, "0") == "/dev/nvidia3"


def test_a_uuid_that_proc_does_not_know_yet_comes_from_nvml(wrapper, own_driver):
    path = f"proc/driver/nvidia/gpus/{GPUS[1].address}/information"
    own_driver.write(path, "GPU UUID: \t GPU-????????-????\nDevice Minor: \t 0\n")
    assert first_node(wrapper, own_driver, GPUS[1].uuid) == "/dev/nvidia0"


def test_nvml_is_asked_again_only_after_a_reboot_or_a_mig_change(wrapper, own_driver):
    remade = (("MIG-ffffffff", *MIGS[0][1:]),)
    for change, name, starts in (
        (lambda: None, "0", 1),
        (lambda: None, "1", 1),
        (lambda: own_driver.write("proc/sys/kernel/random/boot_id", "second\n"), "0", 2),
        (lambda: own_driver.split_last_gpu(MIGS[:1]), MIGS[0][0], 3),
        (lambda: None, "2:0", 3),
        (lambda: own_driver.split_last_gpu(remade), remade[0][0], 4),
    ):
        change()
        recorded(create(wrapper, own_driver, name))
        assert own_driver.nvml_starts == starts
    assert "[nvidia.unknown-device]" in refusal(create(wrapper, own_driver, MIGS[0][0]))


def test_an_upgrade_and_a_new_library_are_noticed(wrapper, own_driver):
    def libraries():
        recorded(create(wrapper, own_driver, GPUS[0].uuid))
        sources = (mount["source"].rpartition("/")[2] for mount in wrapper.spec["mounts"])
        return [name for name in sources if name.startswith("lib")]

    assert len(libraries()) == 3
    own_driver.add_library("libnvidia-nvvm", "libnvidia-nvvm.so.4", "int unused;")
    assert len(libraries()) == 4
    own_driver.write("proc/driver/nvidia/version", "NVRM version: 580.1.2\n")
    assert "reboot after a driver upgrade" in refusal(create(wrapper, own_driver, "none"))
    own_driver.add_library("libcuda", "libcuda.so.1", "int unused;", "580.1.2")
    assert libraries() == ["libcuda.so.580.1.2"]


def has_nvvm(wrapper, driver):
    """Whether a new container's loader knows that library by its SONAME."""
    (wrapper.bundle / "rootfs").mkdir(exist_ok=True)
    for _ in range(2):  # the first may change the driver's tree, by making its nodes
        recorded(create(wrapper, driver, GPUS[0].uuid))
    return (wrapper.bundle / "rootfs/usr/lib/host-nvidia/libnvidia-nvvm.so.4").is_symlink()


@pytest.mark.parametrize(("size", "is_preallocated"), [(0, False), (200, False), (0, True)])
def test_a_library_that_was_half_copied_is_found_once_whole(
    wrapper, own_driver, size, is_preallocated
):
    path = own_driver.add_library("libnvidia-nvvm", "libnvidia-nvvm.so.4", "int unused;")
    whole = path.read_bytes()
    path.write_bytes(bytes(len(whole)) if is_preallocated else whole[:size])
    assert not has_nvvm(wrapper, own_driver)
    path.write_bytes(whole)
    assert has_nvvm(wrapper, own_driver)


def test_a_library_whose_link_came_first_is_found(wrapper, own_driver):
    name = f"libnvidia-nvvm.so.{VERSION}"
    (own_driver.root / "store").mkdir()
    (own_driver.libraries / name).symlink_to(f"/store/{name}")
    assert not has_nvvm(wrapper, own_driver)
    compile_library("int unused;", own_driver.root / "store" / name, "libnvidia-nvvm.so.4")
    assert has_nvvm(wrapper, own_driver)


@pytest.mark.parametrize("late", ["2", MIGS[0][0]])
def test_what_nvml_did_not_list_at_first_is_found_later(wrapper, own_driver, late):
    own_driver.split_last_gpu(MIGS[:1] if late.startswith("MIG") else ())
    whole = (own_driver.root / "nvml").read_text().splitlines()
    own_driver.set_nvml(*whole[:-1])
    assert "[nvidia.unknown-device]" in refusal(create(wrapper, own_driver, late))
    own_driver.set_nvml(*whole)
    recorded(create(wrapper, own_driver, late))


def test_a_stamp_is_good_only_once_the_kernels_clock_has_moved_on(tmp_path, monkeypatch):
    host, changed = Machine(str(tmp_path)), tmp_path.stat().st_ctime_ns
    stamps = []
    for milliseconds in (1, 2, 50, 60):
        monkeypatch.setattr(time, "time_ns", lambda ms=milliseconds: changed + ms * 1_000_000)
        stamps.append(host.stamp(str(tmp_path)))
    assert len(set(stamps[:3])) == 3 and stamps[2] == stamps[3]


def test_gpu_list(wrapper, own_driver):
    own_driver.split_last_gpu()
    wrapper.set_policy(own_driver.policy)
    lines = [line.split() for line in wrapper("gpu", "list").stdout.splitlines()]
    assert lines[0][:4] == ["Driver", f"{VERSION},", "CUDA", "12.8,"]
    assert [line[:2] for line in lines[3:8]] == [
        *([str(index), gpu.uuid] for index, gpu in enumerate(GPUS)),
        *([f"2:{index}", mig[0]] for index, mig in enumerate(MIGS)),
    ]
    found = json.loads(wrapper("gpu", "list", "--format", "json").stdout)
    assert found["libraries"][0] == f"{own_driver.root}/{MULTIARCH}/libcuda.so.{VERSION}"
    assert [found["gpus"][0][key] for key in ("minor", "brand", "architecture")] == [
        3,
        "nvidia",
        "9.0",
    ]


def test_gpu_list_without_a_driver(wrapper):
    wrapper.set_policy(f'nvidia.proc-root = "{wrapper.directory}"')
    assert "no NVIDIA driver is loaded" in refusal(wrapper("gpu", "list"))


def test_a_layout_that_only_the_roots_cache_and_links_reveal(judge, tmp_path):
    driver = StandInDriver(tmp_path / "driver", "usr/lib/nvidia/tesla", "usr/lib/nvidia/bin")
    for path, target in (
        ("usr/bin/nvidia-smi", "bin/nvidia-smi"),
        ("lib/libcuda.so.1", "tesla/libcuda.so.1"),
    ):
        (driver.root / path).parent.mkdir(exist_ok=True)
        (driver.root / path).symlink_to(f"/usr/lib/nvidia/{target}")
    driver.write("etc/ld.so.cache", "")
    cache = with_libraries(b"", {"libcuda.so.1": "/lib/libcuda.so.1"}, platform.machine())
    (driver.root / "etc/ld.so.cache").write_bytes(cache)
    spec = judge(specs.with_gpu_marker(specs.pod(), "0"), driver.policy).spec
    assert {
        f"{driver.libraries}/libcuda.so.{VERSION}",
        f"{driver.root}/usr/lib/nvidia/bin/nvidia-smi",
    } < {mount["source"] for mount in spec["mounts"]}


def test_a_mig_index_is_nvmls_slot(wrapper, own_driver):
    own_driver.split_last_gpu(MIGS[:1])
    own_driver.set_nvml(f"gpu {GPUS[2].uuid} 1 0", "mig - 0 0", f"mig {MIGS[0][0]} 9 0")
    recorded(create(wrapper, own_driver, "0:1"))
    assert "[nvidia.unknown-device]" in refusal(create(wrapper, own_driver, "0:0"))


def test_one_unreadable_gpu_stops_only_those_who_may_get_it(judge, own_driver):
    own_driver.write(f"proc/driver/nvidia/gpus/{GPUS[0].address}/information", "")
    policy = own_driver.policy + BY_VARIABLE + "nvidia.max-gpus = 1"
    for spec in (specs.plain(), specs.asking_for("1"), specs.asking_for(GPUS[2].uuid)):
        assert judge(spec, policy).found.violations == []
    allocated = specs.with_device(specs.pod(), "/dev/nvidia3", "c", MAJOR, 3)
    for spec in (specs.asking_for("all"), allocated):
        assert [found.rule_id for found in judge(spec, policy).found.violations] == [
            "nvidia.no-driver"
        ]


def test_a_real_drivers_root_wins_over_a_host_that_only_points_to_it(judge, tmp_path, monkeypatch):
    host, root = tmp_path / "host", tmp_path / "host/usr/local/nvidia"
    real = lay_out_recorded_driver(host, root)
    for name in ("etc", "usr/bin"):
        (host / name).mkdir()
    (host / "usr/bin/nvidia-smi").write_text("#!/bin/sh\nexec /usr/local/nvidia/bin/nvidia-smi\n")
    listed = {"libcuda.so.1": "/usr/local/nvidia/lib64/libcuda.so.1"}
    (host / "etc/ld.so.cache").write_bytes(with_libraries(b"", listed, platform.machine()))
    monkeypatch.setattr(installation, "ROOTS", (str(host), str(root)))
    policy = f'nvidia.proc-root = "{host}"\nnvidia.dev-root = "{host}"'
    spec = judge(specs.with_gpu_marker(specs.plain(), GPUS[0].uuid), policy).spec
    sources = {mount["source"] for mount in spec["mounts"] if str(host) in mount["source"]}
    assert sources == {f"{root}/{path}" for path in (*real["libraries"], *real["files"])}
    nodes = {node["path"]: (node["major"], node["minor"]) for node in spec["linux"]["devices"]}
    assert nodes["/dev/nvidia0"] == (195, 0) and nodes["/dev/nvidia-uvm"] == (239, 0)
