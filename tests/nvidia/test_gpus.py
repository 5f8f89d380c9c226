"""GPU requests and what they inject, on the stand-in driver."""

import json
import shutil

import pytest

from tests.support import specs
from tests.support.findings import everything, ids
from tests.support.specs import (
    asking_for,
    node_paths,
    rule,
    rules,
    with_env,
    with_gpu_marker,
)
from tests.support.stand_in_driver import (
    BY_VARIABLE,
    CAPS_MAJOR,
    GPUS,
    MAJOR,
    MIGS,
    UVM_MAJOR,
    VERSION,
    capability_minors,
)

CASES = json.loads((specs.DATA / "gpu-requests.json").read_text())
CONTROL = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"]


pytestmark = pytest.mark.usefixtures("rootfs")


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
    request = judge(spec, policy).plan.request
    assert (request.ids if request else []) == case["expect"]


@pytest.mark.parametrize(
    ("names", "minors"),
    [
        ("0", [3]),
        ("2, 1", [1, 0]),
        (GPUS[1].uuid, [0]),
        (f"0,{GPUS[0].uuid.upper()}", [3]),
        ("GPU-aaaaaaaa,gpu-C", [3, 1]),
        ("nvidia.com/gpu=2", [1]),
        ("runtime.nvidia.com/gpu=0", [3]),
        ("0000:65:00.0,00000000:CA:00.0,17:00.0", [0, 1, 3]),
        ("all", [3, 0, 1]),
        ("none", []),
    ],
)
def test_nodes_and_rules(judge, driver, names, minors):
    spec = judge(asking_for(names), driver.policy + BY_VARIABLE).spec
    assert node_paths(spec) == [f"/dev/nvidia{minor}" for minor in minors] + CONTROL
    numbers = [(MAJOR, minor) for minor in (*minors, 255)] + [(UVM_MAJOR, 0), (UVM_MAJOR, 1)]
    assert rules(spec)[1:] == [rule("c", *pair) for pair in (*numbers, (MAJOR, 254))]


@pytest.mark.parametrize(
    "names", ["3", "0,7", "-1", "GPU-", "GPU-ab", "0:0", "MIG-0", "0001:17:00.0"]
)
def test_an_unknown_id_is_refused_with_those_that_exist(judge, driver, names):
    decision = judge(asking_for(names), driver.policy + BY_VARIABLE)
    assert everything(decision) == ["nvidia.unknown-device"]
    assert GPUS[2].uuid in decision.found.violations[0].message


def test_the_start_of_two_uuids_is_refused(judge, own_driver):
    own_driver.split_last_gpu((("MIG-12", 9, 0), ("MIG-13", 2, 0)))
    [violation] = judge(asking_for("MIG-1"), own_driver.policy + BY_VARIABLE).found.violations
    assert '"MIG-1" starts several UUIDs' in violation.message


def test_an_images_own_variable_gets_no_gpu_and_still_starts(judge, driver):
    assert everything(judge(asking_for("all"), driver.roots)) == ["nvidia.request-ignored"]


def test_a_default_variable_is_no_request(judge, driver):
    policy = driver.policy + 'defaults.env.NVIDIA_VISIBLE_DEVICES = "all"'
    assert node_paths(judge(specs.pod(), policy).spec) == []


def test_a_privileged_pod_keeps_only_the_gpu_that_it_asked_for(judge, driver):
    spec = with_env(specs.pod("privileged-container"), "NVIDIA_VISIBLE_DEVICES=0")
    for gpu in GPUS:  # the host's device nodes have no rules of their own
        specs.with_device(spec, f"/dev/nvidia{gpu.minor}", "c", MAJOR, gpu.minor)
        rules(spec).pop()
    rewritten = judge(spec, driver.policy + "gates.privileged = true").spec
    assert [path for path in node_paths(rewritten) if "nvidia" in path] == [
        "/dev/nvidia3",
        *CONTROL,
    ]
    assert {r["minor"] for r in rules(rewritten) if r.get("major") == MAJOR} == {3, 254, 255}


def test_audit_mode_still_injects(judge, driver):
    spec = judge(with_gpu_marker(specs.pod(namespace="kube-system"), "1"), driver.policy).spec
    assert node_paths(spec)[0] == "/dev/nvidia0"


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
    [violation] = judge(with_gpu_marker(specs.pod(), "0"), own_driver.policy).found.violations
    assert violation.rule_id == "nvidia.no-driver" and cause in violation.message
    assert everything(judge(specs.pod(), own_driver.policy)) == []


def test_a_missing_uvm_module_is_a_warning(judge, own_driver):
    own_driver.write("proc/devices", f"Character devices:\n{MAJOR} nvidia\n")
    decision = judge(with_gpu_marker(specs.pod(), "0"), own_driver.policy)
    assert (decision.found.violations, ids(decision.found.warnings)) == ([], ["nvidia.no-uvm"])


def granted(decision, major):
    return [r["minor"] for r in rules(decision.spec) if r.get("major") == major]


@pytest.mark.parametrize("name", ["2:0", MIGS[0][0], MIGS[0][0][:12], f"MIG-{GPUS[2].uuid}/9/0"])
def test_a_mig_device_by_each_of_its_names(judge, own_driver, name):
    own_driver.split_last_gpu()
    decision = judge(asking_for(name), own_driver.policy + BY_VARIABLE)
    assert (granted(decision, MAJOR), granted(decision, CAPS_MAJOR)) == (
        [1, 255, 254],
        capability_minors(9),
    )
    assert f"/dev/nvidia-caps/nvidia-cap{capability_minors(9)[1]}" in node_paths(decision.spec)


def test_all_is_the_whole_gpus_and_every_mig_device(judge, own_driver):
    own_driver.split_last_gpu()
    decision = judge(asking_for("all"), own_driver.policy + BY_VARIABLE)
    assert granted(decision, CAPS_MAJOR) == capability_minors(2) + capability_minors(9)


def test_a_swarm_resource_replaces_the_variable(judge, driver):
    spec = with_env(asking_for("all"), f"DOCKER_RESOURCE_GPU={GPUS[1].uuid}")
    policy = driver.policy + 'nvidia.swarm-resources = "DOCKER_RESOURCE_GPU"\n'
    assert granted(judge(spec, policy + BY_VARIABLE), MAJOR) == [0, 255, 254]
    assert everything(judge(spec, policy)) == ["nvidia.request-ignored"]


def test_dockers_hook_vouches_for_the_variable_and_is_removed(judge, driver):
    spec = with_env(specs.captured("docker20.10-run"), "NVIDIA_VISIBLE_DEVICES=1")
    own = list(spec["hooks"]["prestart"])
    spec["hooks"]["prestart"].append({"path": "/usr/bin/nvidia-container-runtime-hook"})
    for policy, minors in (("", [0, 255, 254]), ("nvidia.docker-hook = false", [])):
        # Without the hook, the fixture's second judgement would find no request.
        decision = judge(spec, f'{driver.policy}devices.allow = "c *:*"\n{policy}')
        assert (granted(decision, MAJOR), decision.spec["hooks"]["prestart"]) == (minors, own)


def test_an_ignored_request_can_be_made_to_refuse_but_not_in_audit_mode(judge, driver):
    policy = driver.policy + 'nvidia.on-ignored-request = "refuse"\n'
    assert ids(judge(asking_for("all"), policy).found.violations) == ["nvidia.request-ignored"]
    assert judge(asking_for("all"), policy + 'mode = "audit"').found.violations == []


def test_a_gpu_that_the_engine_injected_is_not_injected_twice(judge, driver):
    spec = specs.with_device(asking_for("1"), "/dev/nvidia0", "c", MAJOR, 0)
    for source in (*driver.libraries.glob(f"*.{VERSION}"), driver.root / "usr/bin/nvidia-smi"):
        specs.with_bind(spec, source, f"/{source.relative_to(driver.root)}")
    decision = judge(spec, driver.policy + BY_VARIABLE)
    assert (granted(decision, MAJOR), decision.spec["mounts"]) == ([0, 255, 254], spec["mounts"])


def test_a_missing_modeset_node_is_made_or_else_left_out_of_a_user_namespace(judge, own_driver):
    spec = specs.with_user_namespace(with_gpu_marker(specs.pod(), "0"))
    made = [effect.edit.message for effect in judge(spec, own_driver.policy).plan.effects]
    assert f"made the host's node {own_driver.root}/dev/nvidia-modeset" in made
    assert granted(judge(spec, own_driver.policy, rootless=True), MAJOR) == [3, 255]
    own_driver.write("proc/driver/nvidia/params", "ModifyDeviceFiles: 0\n")
    assert granted(judge(spec, own_driver.policy), MAJOR) == [3, 255]


def test_a_gpu_can_be_added_by_its_cdi_name(judge, driver):
    added = judge(specs.pod(), driver.policy + 'devices.add = "nvidia.com/gpu=1"')
    assert granted(added, MAJOR) == [0, 255, 254]
    absent = driver.policy + 'devices.add = "nvidia.com/gpu=7'
    assert everything(judge(specs.pod(), absent + '"')) == ["nvidia.unknown-device"]
    assert everything(judge(specs.pod(), absent + ':optional"')) == []


@pytest.mark.parametrize(
    "name",
    ["plain-container", "crio1.37-plain-container", "podman5.8-root-plain", "podman5.8-root-build"],
)
@pytest.mark.parametrize("policy", ["", "kubernetes = false"])
def test_a_hook_that_docker_cannot_have_added_is_no_request(judge, driver, name, policy):
    spec = specs.with_env(specs.captured(name), "NVIDIA_VISIBLE_DEVICES=all")
    spec["hooks"] = {"prestart": [{"path": "/usr/bin/nvidia-container-runtime-hook"}]}
    decision = judge(spec, driver.policy + policy)
    assert "nvidia.request-ignored" in ids(decision.found.warnings)
    assert (specs.node_paths(decision.spec), decision.spec["hooks"]["prestart"]) == ([], [])
