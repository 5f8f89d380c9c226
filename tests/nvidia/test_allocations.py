"""A pod gets the GPUs that the kubelet allocated. integration/ has this under a real kubelet."""

import base64
import json

import pytest

from tests.support import cdi_files, kubelet, specs, stand_in_host
from tests.support.findings import everything, ids
from tests.support.kubelet import CHECKPOINT, VARIABLE, by_mounts, by_variable
from tests.support.stand_in_driver import (
    BY_VARIABLE,
    CAPS_MAJOR,
    GPUS,
    MAJOR,
    MIGS,
    capability_minors,
)

pytestmark = pytest.mark.usefixtures("rootfs")

A, B, C = (gpu.uuid for gpu in GPUS)
IGNORED = "nvidia.request-ignored"
PLUGINS = CHECKPOINT.rpartition("/")[0]
PLUGINS_KIND = "k8s.device-plugin.nvidia.com/gpu"
REAL = json.loads((specs.DATA / "kubelet-checkpoints.json").read_text())["checkpoints"]


def given(answer, *variables, spec=None):
    """A CUDA image's container, as the kubelet makes it. The pod's own variables come last."""
    own = (f"{name}={text}" for name, text in answer.get("envs", {}).items())
    spec = specs.with_env(spec or specs.pod(), f"{VARIABLE}=all", *own, *variables)
    for mount in answer.get("mounts", ()):
        specs.with_bind(spec, mount["host_path"], mount["container_path"])
    return spec


def indexes(decision):
    assert decision.found.violations == []
    minors = [rule["minor"] for rule in specs.rules(decision.spec) if rule.get("major") == MAJOR]
    return [index for index, gpu in enumerate(GPUS) if gpu.minor in minors]


@pytest.fixture
def run(judge, driver):
    """Judges a container that got these answers, beside others that were allocated every GPU."""

    def run(spec, *answers, policy="", driver=driver, **host_facts):
        others = [
            kubelet.entry(spec, by_variable(f"{A},{B},{C}"), PodUID="another"),
            kubelet.entry(spec, by_mounts(A, B, C), PodUID="a-third"),
        ]
        text = kubelet.checkpoint(*others, *(kubelet.entry(spec, one) for one in answers))
        files = {CHECKPOINT: text} | host_facts.pop("files", {})
        return judge(spec, driver.roots + policy, files=files, **host_facts)

    return run


@pytest.mark.parametrize("name", REAL)
def test_what_a_real_kubelet_wrote_for_the_real_plugin(judge, driver, name):
    for entry in REAL[name]["Data"]["PodDeviceEntries"]:
        spec = specs.asking_for("all")
        spec["annotations"][specs.CRI + "sandbox-uid"] = entry["PodUID"]
        uuids = {one.partition("::")[0] for one in entry["DeviceIDs"]["-1"]}
        decision = judge(spec, driver.roots, files={CHECKPOINT: json.dumps(REAL[name])})
        assert indexes(decision) == [at for at, gpu in enumerate(GPUS) if gpu.uuid in uuids]


@pytest.mark.parametrize(
    "answer", [by_variable(f"{A},{C}"), by_variable("2,0"), by_mounts(A, C), by_mounts("0", "2")]
)
@pytest.mark.parametrize(
    ("variable", "expected", "is_reported"),
    [
        (None, [0, 2], False),
        ("all", [0, 2], True),
        ("nvidia.com/gpu=ALL", [0, 2], True),
        ("0,1,2", [0, 2], True),
        (C, [2], False),
        ("0", [0], False),
        (GPUS[0].address, [0], False),
        (f"nvidia.com/gpu={C[:12]}", [2], False),
        (f"{B},{C}", [2], True),
        ("2,example.org/card=a,7", [2], True),
        ("void", [], False),
        ("", [], False),
        ("none", [], False),
    ],
)
def test_a_pods_own_variable_can_only_choose(run, answer, variable, expected, is_reported):
    spec = given(answer, *([] if variable is None else [f"{VARIABLE}={variable}"]))
    decision = run(spec, answer)
    assert indexes(decision) == expected
    assert ids(decision.found.warnings) == ([IGNORED] if is_reported else [])


def test_naming_only_anothers_gpu_leaves_the_plugins_mounts_standing(run):
    for answer, expected in ((by_variable(A), []), (by_mounts(A), [0])):
        decision = run(given(answer, f"{VARIABLE}={B}"), answer)
        assert (indexes(decision), ids(decision.found.warnings)) == (expected, [IGNORED])


@pytest.mark.parametrize("name", [B, "1", "all", "none", f"cdi/nvidia.com/gpu/{B}"])
def test_a_host_path_cannot_imitate_the_plugin(run, name):
    imitating = specs.with_gpu_marker(specs.pod(), name)
    decision = run(imitating)
    assert (everything(decision), decision.spec) == ([IGNORED], imitating)
    assert indexes(run(given(by_mounts(A), spec=imitating), by_mounts(A))) == [0]


def test_who_asks_by_host_path_on_purpose_has_one_line(run):
    spec = specs.with_gpu_marker(specs.pod(), B)
    [finding] = run(spec).found.warnings
    assert str(finding.remedy) == "nvidia.require-allocation = false"
    assert indexes(run(spec, policy=str(finding.remedy))) == [1]


def test_another_containers_allocation_is_not_its_own(judge, driver):
    spec = given(by_variable(A))
    text = kubelet.checkpoint(kubelet.entry(spec, by_variable(A), ContainerName="other"))
    assert everything(judge(spec, driver.roots, files={CHECKPOINT: text})) == [IGNORED]


def test_two_resources_give_both_though_the_kubelet_passes_on_one_variable(run, own_driver):
    own_driver.split_last_gpu()
    decision = run(
        given(by_variable(A)), by_variable(A), by_variable(MIGS[0][0]), driver=own_driver
    )
    assert (indexes(decision), decision.found.warnings) == ([0, 2], [])


@pytest.mark.parametrize("variable", [MIGS[0][0], "2:0", "all", "2:0,2:1", f"2:0,{C}"])
def test_a_mig_device_brings_neither_its_sibling_nor_its_gpu(run, own_driver, variable):
    own_driver.split_last_gpu()
    answer = by_variable(MIGS[0][0])
    rules = specs.rules(
        run(given(answer, f"{VARIABLE}={variable}"), answer, driver=own_driver).spec
    )
    assert [r["minor"] for r in rules if r.get("major") == CAPS_MAJOR] == capability_minors(9)


def test_a_sharing_plugin_that_allocates_all_allows_any_gpu_and_nothing_else(run):
    answer = by_variable("all")
    assert indexes(run(given(answer), answer)) == [0, 1, 2]
    decision = run(given(answer, f"{VARIABLE}=1,example.org/card=a"), answer)
    assert (indexes(decision), ids(decision.found.warnings)) == ([1], [IGNORED])


def test_all_is_never_refused_for_meaning_its_own(run):
    policy, answer = 'nvidia.on-ignored-request = "refuse"', by_variable(A)
    assert indexes(run(given(answer, f"{VARIABLE}=all"), answer, policy=policy)) == [0]
    greedy = run(given(answer, f"{VARIABLE}=0,1"), answer, policy=policy)
    assert ids(greedy.found.violations) == [IGNORED]


@pytest.mark.parametrize("policy", ["", "gates.allow-ro-binds = []"])
def test_the_mounts_of_mps_are_only_for_the_pod_that_was_allocated_them(run, policy):
    source = "/run/containerd/mps/pipe"  # in a place that no policy above admits
    answer = by_variable(A) | {"mounts": [{"container_path": "/mps/pipe", "host_path": source}]}
    facts = {"policy": policy, "files": {f"{source}/control": ""}}
    spec = given(answer)
    assert indexes(run(spec, answer, **facts)) == [0]
    assert ids(run(spec, by_variable(A), **facts).found.violations) in (
        ["gates.bind"],
        ["gates.system-binds"],
    )


def test_an_engine_without_cdi_still_gives_a_cuda_image_its_own(run):
    answer = {"cdi_devices": [{"name": f"{PLUGINS_KIND}={B}"}]}
    assert indexes(run(given(answer), answer)) == [1]


def test_only_the_plugins_own_annotation_is_a_request(run, tmp_path):
    document = cdi_files.document({"env": ["A=1"]})
    document["devices"].append({"name": "b", "containerEdits": {"env": ["B=1"]}})
    cdi_files.write(tmp_path / "cdi/card.json", document)
    answer = {"annotations": {"cdi.k8s.io/plugin": f"{cdi_files.KIND}=a"}}
    spec = specs.pod()
    spec["annotations"] |= answer["annotations"] | {"cdi.k8s.io/own": f"{cdi_files.KIND}=b"}
    decision = run(spec, answer, policy=f'cdi.spec-dirs = "{tmp_path}/cdi"')
    assert decision.spec["process"]["env"] == [*spec["process"]["env"], "A=1"]
    assert ids(decision.found.warnings) == [IGNORED]


@pytest.mark.parametrize("by_marker", [False, True])
def test_the_plugins_extras_and_channels_need_no_policy(run, monkeypatch, by_marker):
    names = "gdrdrv", "nvidia-nvswitch0", *(f"nvidia-caps-imex-channels/channel{n}" for n in (0, 1))
    for minor, name in enumerate(names):
        monkeypatch.setitem(stand_in_host.NODES, f"/dev/{name}", ("c", 62, minor, 0o666))
    answer = by_mounts(A, "imex/0") if by_marker else by_variable(A, NVIDIA_IMEX_CHANNELS="0")
    answer["envs"]["NVIDIA_GDRCOPY"] = "enabled"
    spec = given(answer, "NVIDIA_NVSWITCH=enabled", "NVIDIA_IMEX_CHANNELS=0,1")
    if by_marker:
        specs.with_gpu_marker(spec, "imex/1")
    decision = run(spec, answer, policy='[[rule]]\nname = "r"\nnvidia.dev-root = "/"\n')
    assert [r["minor"] for r in specs.rules(decision.spec) if r.get("major") == 62] == [0, 2]
    assert [found.rule_id for found in decision.found.warnings] == [IGNORED] * 2


def cut_short():
    answer = base64.b64encode(kubelet.encode(by_variable("1,23"))[:-1]).decode()
    return kubelet.checkpoint(kubelet.entry(specs.pod(), {}, AllocResp=answer))


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[" * 100_000,
        kubelet.checkpoint(kubelet.entry(specs.pod(), by_variable(A)))[:-40],
        '{"Data": {"Pods": []}}',
        '{"Data": {"PodDeviceEntries": [{"UID": "a"}]}}',
        '{"Data": {"PodDeviceEntries": {"a": 1}}}',
        '{"Data": {"PodDeviceEntries": 1}}',
        "[]",
        kubelet.checkpoint(kubelet.entry(specs.pod(), {}, AllocResp=by_variable(A))),
        kubelet.checkpoint(kubelet.entry(specs.pod(), {}, AllocResp="not base64")),
        cut_short(),
    ],
    ids=range(12),
)
def test_a_checkpoint_that_proves_nothing_gives_nothing_and_is_named(judge, driver, text):
    files = {f"{PLUGINS}/nvidia-gpu.sock": ""} | ({} if text is None else {CHECKPOINT: text})
    for answer in (by_variable(A), by_mounts(A)):
        decision = judge(given(answer), driver.roots, files=files)
        assert everything(decision) == [IGNORED]
        cause = "is missing" if text is None else "is not understood"
        [warning] = decision.found.warnings
        assert f"{CHECKPOINT} {cause}" in warning.message
        assert "restart the device plugin" in warning.message and warning.remedy is None


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"kubelet.sock": ""}, [0, 1, 2]),  # no plugin has run, as on a node with DRA
        ({"kubelet.sock": "", "nvidia-gpu.sock": ""}, []),
        ({"kubelet.sock": "", "kubelet_internal_checkpoint": '{"Da'}, []),
    ],
)
def test_a_lost_checkpoint_turns_no_workload_into_an_exporter(judge, driver, files, expected):
    files = {f"{PLUGINS}/{name}": text for name, text in files.items()}
    spec = specs.with_env(specs.pod(namespace="kube-system"), f"{VARIABLE}=all")
    decision = judge(specs.with_capability(spec, "CAP_SYS_ADMIN"), driver.roots, files=files)
    assert indexes(decision) == expected
    assert (IGNORED in everything(decision)) == (not expected)
    plugin = specs.with_bind(spec, PLUGINS, PLUGINS, "rbind", "rw")
    assert indexes(judge(plugin, driver.roots, files=files)) == [0, 1, 2]


def test_a_missing_checkpoint_is_named_where_no_plugin_has_run(judge, driver):
    for answer in (by_variable(A), by_mounts(A)):
        decision = judge(given(answer), driver.roots)
        assert everything(decision) == [IGNORED]
        message = decision.found.warnings[0].message
        assert f"{CHECKPOINT} is missing, as no device plugin has run here" in message


def test_a_warning_says_what_the_author_can_do_and_what_its_remedy_costs(run):
    [none] = run(given({})).found.warnings
    assert f"resources.limits, or set {VARIABLE}=void" in none.message
    [other] = run(given(by_variable(A), f"{VARIABLE}=5"), by_variable(A)).found.warnings
    assert other.message.endswith(f"name only its own: {A}")
    assert "ANY GPU" in none.remedy.caution and "ANY GPU" in other.remedy.caution


def test_fields_that_a_later_kubelet_adds_are_passed_over(judge, driver):
    more = kubelet.message((9, "text"), (10, True)) + bytes([11 << 3 | 5, 1, 2, 3, 4])
    answer = base64.b64encode(more + kubelet.encode(by_variable(A))).decode()
    text = kubelet.checkpoint(kubelet.entry(specs.pod(), {}, AllocResp=answer, BootID="b"))
    assert indexes(judge(given(by_variable(A)), driver.roots, files={CHECKPOINT: text})) == [0]


@pytest.mark.parametrize(
    ("spec", "is_read"),
    [(specs.pod(), False), (specs.asking_for("void"), False), (specs.asking_for("0"), True)],
)
def test_only_a_pod_that_asks_has_the_checkpoint_read(run, monkeypatch, spec, is_read):
    read, real = [], stand_in_host.StandInHost.read_file
    monkeypatch.setattr(
        stand_in_host.StandInHost, "read_file", lambda h, p, *a: read.append(p) or real(h, p, *a)
    )
    run(spec)
    assert (CHECKPOINT in read) == is_read


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (BY_VARIABLE, [0, 1, 2]),
        ('extends = "nvidia"', [0, 1, 2]),
        ('extends = "nvidia"\n' + BY_VARIABLE.replace("true", "false"), []),
        ("nvidia.require-allocation = false", []),
        ("devices.keep-allocated = false", []),
        ('mode = "audit"', [0]),
    ],
)
def test_what_users_chose_stays(run, policy, expected):
    answer = by_variable(A)
    assert indexes(run(given(answer, f"{VARIABLE}=all"), answer, policy=policy)) == expected


def test_outside_kubernetes_a_mount_needs_no_allocation(judge, driver):
    assert indexes(judge(specs.with_gpu_marker(specs.plain(), B), driver.roots)) == [1]


@pytest.mark.parametrize("cgroup", ["/kubepods/pod{}/1", "kubepods-pod{}.slice:docker:1"])
def test_a_pod_under_cri_dockerd_is_known_by_its_cgroup(judge, driver, cgroup):
    spec = specs.with_gpu_marker(given(by_mounts(A)), B)
    entry = kubelet.entry(spec, by_mounts(A))
    uid = entry["PodUID"].replace("-", "_") if ".slice" in cgroup else entry["PodUID"]
    spec["annotations"], spec["linux"]["cgroupsPath"] = {}, cgroup.format(uid)
    files = {CHECKPOINT: kubelet.checkpoint(entry)}
    assert indexes(judge(spec, f"{driver.roots}gates.system-binds = true", files=files)) == [0]


def test_cap_sys_admin_counts_only_on_the_host_and_in_a_pod_with_no_allocation(judge, run, driver):
    def admin():
        return specs.with_capability(specs.asking_for("all"), "CAP_SYS_ADMIN")

    policy = 'gates.allow-capabilities = ["SYS_ADMIN"]'
    assert indexes(run(admin(), policy=policy)) == [0, 1, 2]
    assert indexes(run(admin(), by_variable(B), policy=policy)) == [1]
    assert indexes(run(specs.with_user_namespace(admin()))) == []
    siblings = kubelet.checkpoint(kubelet.entry(admin(), by_variable(B), ContainerName="other"))
    assert indexes(judge(admin(), driver.roots + policy, files={CHECKPOINT: siblings})) == []


@pytest.mark.parametrize(("mode", "expected"), [("rw", [0, 1, 2]), ("ro", [])])
def test_a_plugin_is_known_by_its_bind_of_the_kubelets_directory(run, mode, expected):
    spec = specs.with_env(specs.pod(namespace="kube-system"), f"{VARIABLE}=all")
    assert indexes(run(specs.with_bind(spec, PLUGINS, PLUGINS, "rbind", mode))) == expected


def test_a_privileged_pod_keeps_only_what_it_was_allocated(run):
    spec = specs.pod("privileged-container")
    claims = f"{specs.pods_directory(spec)}/volumeDevices/kubernetes.io~csi"
    for path, (kind, major, minor, _) in stand_in_host.NODES.items():  # as containerd lists them
        spec["linux"]["devices"].append(
            {"path": path, "type": kind, "major": major, "minor": minor}
        )
    specs.with_device(spec, "/dev/by-cdi", "c", 62, 0)
    answer = {"devices": [{"container_path": "/dev/kvm", "host_path": "/dev/kvm"}]}
    links = {f"{claims}/data": "/dev/vdq"}
    decision = run(spec, answer, policy="gates.privileged = true", links=links)
    kept = {
        (r["type"], r["major"], r.get("minor"), r["access"]) for r in specs.rules(decision.spec)[1:]
    }
    beyond_defaults = {rule for rule in kept if rule[1] not in (1, 5, 136)}
    assert beyond_defaults == {("c", 62, 0, "rwm"), ("c", 10, 232, "rw"), ("b", 254, 32, "rwm")}
    assert {"/dev/by-cdi", "/dev/kvm", "/dev/vdq"} <= set(specs.node_paths(decision.spec))
    assert "/dev/fuse" not in specs.node_paths(decision.spec)
