"""GPU requests and what they inject, on the stand-in driver."""

import json
import shutil

import pytest

from ociwrap.nvidia.request import resolve_request
from tests.support import specs
from tests.support.findings import everything, ids
from tests.support.specs import mount_at, node_paths, rule, rules, with_env, with_gpu_marker
from tests.support.stand_in_driver import GPUS, MAJOR, MULTIARCH, UVM_MAJOR, VERSION, StandInDriver

CASES = json.loads((specs.DATA / "gpu-requests.json").read_text())
BY_VARIABLE = "nvidia.visible-devices-envvar-when-unprivileged = true\n"
CONTROL = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"]


@pytest.fixture(autouse=True)
def rootfs(tmp_path):
    (tmp_path / "rootfs").mkdir()
    return tmp_path / "rootfs"


@pytest.fixture
def own_driver(tmp_path):
    return StandInDriver(tmp_path / "driver")


def asking_for(names):
    return with_env(specs.pod(), f"NVIDIA_VISIBLE_DEVICES={names}")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_truth_table(judge, case):
    spec = with_env(specs.plain(), *case["env"]) | {"annotations": case["annotations"]}
    for mount in case["mounts"]:
        specs.with_bind(spec, mount["source"], mount["destination"])
    if case["privileged"]:
        specs.with_capability(spec, "CAP_SYS_ADMIN")
    policy = 'extends = "nvidia"\n' + "".join(
        f"nvidia.visible-devices-{key.replace('_', '-')} = {json.dumps(value)}\n"
        for key, value in case["settings"].items()
    )
    decision = judge(specs.plain(), policy)
    request = resolve_request(spec, decision.settings, decision)
    assert (request.ids if request else []) == case["expect"]


@pytest.mark.parametrize(
    ("names", "minors"),
    [
        ("0", [3]),
        ("2, 1", [1, 0]),
        (GPUS[1].uuid, [0]),
        (f"0,{GPUS[0].uuid.upper()}", [3]),
        ("nvidia.com/gpu=2", [1]),
        ("all", [3, 0, 1]),
        ("none", []),
    ],
)
def test_nodes_and_rules(judge, driver, names, minors):
    spec = judge(asking_for(names), driver.policy + BY_VARIABLE).spec
    assert node_paths(spec) == [f"/dev/nvidia{minor}" for minor in minors] + CONTROL
    numbers = [(MAJOR, minor) for minor in (*minors, 255)] + [(UVM_MAJOR, 0), (UVM_MAJOR, 1)]
    assert rules(spec)[1:] == [rule("c", *pair) for pair in numbers]


@pytest.mark.parametrize("names", ["3", "0,7", "-1", "GPU-aaaaaaaa", "other.example/gpu=0"])
def test_an_unknown_id_is_refused_with_those_that_exist(judge, driver, names):
    decision = judge(asking_for(names), driver.policy + BY_VARIABLE)
    assert everything(decision) == ["nvidia.unknown-device"]
    assert GPUS[2].uuid in decision.violations[0].message


def test_an_images_own_variable_gets_no_gpu_and_still_starts(judge, driver):
    assert everything(judge(asking_for("all"), driver.policy)) == ["nvidia.request-ignored"]


def test_a_default_variable_is_no_request(judge, driver):
    policy = driver.policy + 'defaults.env.NVIDIA_VISIBLE_DEVICES = "all"'
    assert node_paths(judge(specs.pod(), policy).spec) == []


def test_a_privileged_pod_keeps_only_the_gpu_that_it_asked_for(judge, driver):
    spec = with_env(specs.pod("privileged-container"), "NVIDIA_VISIBLE_DEVICES=0")
    for gpu in GPUS:
        specs.with_device(spec, f"/dev/nvidia{gpu.minor}", "c", MAJOR, gpu.minor)
    rewritten = judge(spec, driver.policy + "gates.privileged = true").spec
    assert [path for path in node_paths(rewritten) if "nvidia" in path] == [
        "/dev/nvidia3",
        *CONTROL,
    ]
    assert {r["minor"] for r in rules(rewritten) if r.get("major") == MAJOR} == {3, 255}


def test_audit_mode_still_injects(judge, driver):
    spec = judge(with_gpu_marker(specs.pod(namespace="kube-system"), "1"), driver.policy).spec
    assert node_paths(spec)[0] == "/dev/nvidia0"


@pytest.mark.parametrize(
    ("libc", "directory"),
    [(MULTIARCH, f"/{MULTIARCH}"), ("usr/lib64", "/usr/lib64"), ("x", "/usr/lib")],
)
def test_libraries_go_by_soname_where_the_image_looks(judge, driver, rootfs, libc, directory):
    (rootfs / libc).mkdir(parents=True)
    (rootfs / libc / "libc.so.6").touch()
    spec = judge(with_gpu_marker(specs.pod(), "0"), driver.policy).spec
    mount = mount_at(spec, f"{directory}/libcuda.so.1")
    assert mount["source"] == f"{driver.libraries}/libcuda.so.{VERSION}"
    assert "ro" in mount["options"]
    assert mount_at(spec, "/usr/bin/nvidia-smi")["source"] == f"{driver.root}/usr/bin/nvidia-smi"


def test_an_images_links_are_not_followed_to_the_host(judge, driver, rootfs):
    (rootfs / "usr").symlink_to("/usr")
    (rootfs / "lib").symlink_to("../" * 20 + "usr/lib")
    spec = judge(with_gpu_marker(specs.pod(), "0"), driver.policy).spec
    assert "/usr/lib/libcuda.so.1" in specs.destinations(spec)


def test_another_versions_libraries_are_left(judge, own_driver):
    own_driver.add_library("libnvidia-old", "libnvidia-old.so.1", "int x;", "535.1")
    spec = judge(with_gpu_marker(specs.pod(), "0"), own_driver.policy).spec
    assert not any("old" in path for path in specs.destinations(spec))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: shutil.rmtree(d.root / "proc"), "no NVIDIA driver is loaded"),
        (
            lambda d: d.write("proc/driver/nvidia/version", "NVRM version: 580.1.2\n"),
            "the loaded driver is 580.1.2 and libcuda.so.580.1.2 is not under",
        ),
        (
            lambda d: d.write(f"proc/driver/nvidia/gpus/{GPUS[0].address}/information", ""),
            "does not give the GPU's minor",
        ),
    ],
)
def test_a_broken_driver_refuses_only_those_who_ask(judge, own_driver, damage, cause):
    damage(own_driver)
    [violation] = judge(with_gpu_marker(specs.pod(), "0"), own_driver.policy).violations
    assert violation.rule == "nvidia.no-driver" and cause in violation.message
    assert everything(judge(specs.pod(), own_driver.policy)) == []


def test_a_missing_uvm_module_is_a_warning(judge, own_driver):
    own_driver.write("proc/devices", f"Character devices:\n{MAJOR} nvidia\n")
    decision = judge(with_gpu_marker(specs.pod(), "0"), own_driver.policy)
    assert (decision.violations, ids(decision.warnings)) == ([], ["nvidia.no-uvm"])
