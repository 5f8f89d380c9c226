"""CDI files: reading them, finding a name, and each kind of edit."""

import json

import pytest

from ociwrap.host.cdi_document import BadFile, parse
from tests.support import cdi_files, specs
from tests.support.cdi_files import KIND, document, write
from tests.support.findings import everything, ids
from tests.support.stand_in_driver import VERSION
from tests.support.stand_in_host import Mounted
from tests.support.wrapper import handed, recorded

ENV = {"env": ["A=1"]}


@pytest.fixture
def low(tmp_path):
    return tmp_path / "low"


@pytest.fixture
def high(tmp_path):
    return tmp_path / "high"


@pytest.fixture
def policy(low, high):
    return f'cdi = {{ annotations = true, spec-dirs = ["{low}", "{high}"] }}\n'


def requesting(*names, spec=None):
    spec = spec or specs.pod()
    spec["annotations"]["cdi.k8s.io/x"] = ",".join(
        name if "=" in name else f"{KIND}={name}" for name in names
    )
    return spec


@pytest.mark.parametrize("suffix", ["json", "yaml"])
def test_every_kind_of_edit(judge, policy, low, suffix):
    nodes = [
        {"path": "/dev/card", "hostPath": "/dev/kvm", "permissions": "wr"},
        {"path": "/dev/absent", "type": "u", "major": 62, "fileMode": 0o640, "uid": 0},
        {"path": "/dev/fuse", "permissions": "none"},
        {"path": "/dev/pipe", "type": "p"},
    ]
    edits = {
        "env": ["PATH=/card", "B=device"],
        "deviceNodes": nodes,
        "netDevices": [{"hostInterfaceName": "eth9", "name": "net1"}],
        "mounts": [{"hostPath": "/usr", "containerPath": "/etc/hosts", "options": ["ro", "bind"]}],
        "hooks": [{"hookName": "poststop", "path": "/bin/sh", "timeout": 3}],
        "intelRdt": {"closID": "gold", "schemata": ["L3:0=f"]},
        "additionalGids": [0, 44],
    }
    write(low / f"a.{suffix}", document(edits, containerEdits={"env": ["B=file", "C=file"]}))
    spec = requesting("a")
    spec["process"]["user"] = {"uid": 5, "gid": 6}
    decision = judge(spec, policy + "gates = { allow-hooks = [], allow-net-devices = [] }")
    assert everything(decision) == ["cdi.device"]
    result, linux, owner = decision.spec, decision.spec["linux"], {"uid": 5, "gid": 6}
    assert result["process"]["env"] == [
        *spec["process"]["env"][1:],
        "C=file",
        "PATH=/card",
        "B=device",
    ]
    assert linux["devices"] == [
        {"path": "/dev/card", "type": "c", "major": 10, "minor": 232, "fileMode": 0o660, **owner},
        {
            "path": "/dev/absent",
            "type": "c",
            "major": 62,
            "minor": 0,
            "fileMode": 0o640,
            **owner,
            "uid": 0,
        },
        {"path": "/dev/fuse", "type": "c", "major": 10, "minor": 229, "fileMode": 0o600, **owner},
        {"path": "/dev/pipe", "type": "p", **owner},
    ]
    assert specs.rules(result)[1:] == [specs.rule("c", 10, 232, "rw"), specs.rule("c", 62, 0)]
    assert (linux["netDevices"], linux["intelRdt"]) == (
        {"eth9": {"name": "net1"}},
        edits["intelRdt"],
    )
    assert result["mounts"][:-1] == [m for m in spec["mounts"] if m["destination"] != "/etc/hosts"]
    assert specs.mount_at(result, "/etc/hosts")["source"] == "/usr"
    [hook] = result["hooks"]["poststop"]
    assert (hook["timeout"], hook["env"][0][:5]) == (3, "PATH=")
    assert result["process"]["user"]["additionalGids"] == [44]


@pytest.mark.parametrize(
    ("source", "host", "is_mapped"),
    [
        ("/usr", {}, True),
        ("/usr", {"rootless": True}, False),
        ("/usr", {"kernel": "5.10.0"}, False),
        ("/usr", {"mounts": [Mounted("/usr/share", "nfs")]}, False),
        ("/sys/kernel", {}, False),
        ("/run", {"mounts": [Mounted("/run")]}, False),
        ("/run", {"mounts": [Mounted("/run")], "kernel": "6.3.1"}, True),
    ],
)
def test_a_bind_is_id_mapped_where_that_works(judge, policy, low, source, host, is_mapped):
    mount = {"hostPath": source, "containerPath": "/u", "options": ["rbind"]}
    write(low / "a.yaml", document({"mounts": [mount]}))
    spec = requesting("a", spec=specs.with_user_namespace(specs.pod()))
    options = specs.mount_at(judge(spec, policy, **host).spec, "/u")["options"]
    assert options == ["rbind", *["ridmap"] * is_mapped]


def test_annotations_are_off_unless_the_policy_turns_them_on(judge, policy, low):
    write(low / "a.yaml", document(ENV))
    off = policy.replace("annotations = true, ", "")
    assert everything(judge(requesting("a"), off)) == ["nvidia.request-ignored"]
    assert everything(judge(requesting("a"), 'extends = "nvidia"\n' + off)) == ["cdi.device"]
    marked = specs.with_gpu_marker(specs.plain(), f"cdi/{KIND}/a")
    assert everything(judge(marked, off)) == ["cdi.device"]


def test_the_later_directory_wins_and_two_in_one_directory_conflict(judge, policy, low, high):
    write(low / "a.yaml", document({"env": ["A=low"]}))
    write(high / "a.json", document({"env": ["A=high"]}))
    write(low / "b.yml", document(ENV))
    assert judge(requesting("a"), policy).spec["process"]["env"][-1] == "A=high"
    write(low / "b.yaml", document(ENV))
    [conflict] = judge(requesting("a"), policy).found.violations
    assert (
        conflict.rule_id == "cdi.conflict" and f"{low}/a.yaml and {low}/b.yaml" in conflict.message
    )


def test_a_bad_file_blocks_only_its_own_devices_and_is_named(judge, policy, low):
    write(low / "a.yaml", document(ENV))
    write(low / "other.yaml", "kind: other.org/thing\ndevices: [")
    write(low / "longer.yaml", f"kind: more.{KIND}\ndevices: [")
    (low / "directory.json").mkdir()
    assert everything(judge(requesting("a"), policy)) == ["cdi.device"]
    decision = judge(requesting("a", "other.org/thing=x"), policy)
    assert everything(decision) == ["cdi.bad-file"]
    assert f"{low}/other.yaml: line 3: not valid YAML" in decision.found.violations[0].message


def test_an_unknown_name_is_refused_with_those_that_exist(judge, policy, low):
    write(low / "a.yaml", document(ENV))
    [violation] = judge(requesting("a", "b"), policy).found.violations
    assert violation.rule_id == "cdi.unknown-device"
    assert str(low) in violation.message and f"which define {KIND}=a" in violation.message


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"mounts": [{"hostPath": "/gone", "containerPath": "/a"}]}, "mounts[0]: /gone is missing"),
        ({"hooks": [{"hookName": "prestart", "path": "/gone"}]}, "hooks[0]: /gone is missing"),
        ({"deviceNodes": [{"path": "/dev/gone"}]}, "deviceNodes[0]: /dev/gone is no device"),
        (
            {"deviceNodes": [{"path": "/dev/kvm", "type": "b"}]},
            "deviceNodes[0]: says b 10:232, but",
        ),
        (
            {"deviceNodes": [{"path": "/dev/kvm", "major": 11}]},
            "deviceNodes[0]: says c 11:0, but /dev/kvm is c 10:232",
        ),
    ],
)
def test_a_stale_file_is_named_with_its_field(judge, policy, low, edits, cause):
    path = write(low / "a.yaml", document(edits))
    [violation] = judge(requesting("a"), policy).found.violations
    assert violation.rule_id == "cdi.stale"
    assert violation.message.startswith(f"{path}: devices[0].containerEdits.{cause}")


BOMB = "a: &a [x]\n" + "".join(
    f"{b}: &{b} {{<<: [{f'*{a},' * 30}]}}\n" for a, b in zip("bcdefg", "cdefgh", strict=True)
)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file must be a table"),
        ("[" * 100_000, "nest"),
        ("b: &b {x: 1}\n" + BOMB + "<<: *h", "values, with its aliases expanded"),
        ("kind: a\nkind: b", "kind appears twice"),
        ('{"devices": [{"name": null, "name": "b"}]}', "devices[0].name appears twice"),
        ("kind: a\n<<: 1", "line 2: << merges only mappings"),
        (document(ENV, cdiVersion="2.0.0"), 'cdiVersion "2.0.0" is not one of'),
        (document(ENV, kind="card"), 'kind "card" must be VENDOR/CLASS'),
        (document(ENV, devices=[]), "devices is missing or empty"),
        (document({}), "devices[0].containerEdits is missing or empty"),
        (document(ENV, "-a"), "devices[0].name must be letters"),
        (document(ENV, devices=document(ENV)["devices"] * 2), 'devices[1].name "a" is used twice'),
        (document({"mount": []}), 'mount is no field of CDI 1.1.0; did you mean "mounts"?'),
        (document({"env": ["A"]}), "env[0] must have the form NAME=VALUE"),
        (document({"deviceNodes": [{"path": "/a", "hostPath": "a"}]}), "hostPath must be an abs"),
        (document({"hooks": [{"hookName": "prestart", "path": "a"}]}), "hooks[0].path must be an"),
        (
            document({"hooks": [{"hookName": "prestart", "path": "/a", "env": ["=1"]}]}),
            "hooks[0].env[0] must have the form",
        ),
        (document({"env": "A=1"}), "env must be a list"),
        (document({"deviceNodes": [{"path": "/a", "permissions": "x"}]}), "permissions must be"),
        (
            document({"deviceNodes": [{"path": "/a", "major": 4096}]}),
            "major must be a whole number",
        ),
        (document({"hooks": [{"hookName": "pre", "path": "/a"}]}), "hookName must be one of"),
        (document({"intelRdt": {"enableCMT": True}}), "has a field that 1.1.0 dropped"),
        (document(ENV, "0", cdiVersion="0.4.0"), "name needs cdiVersion 0.5.0"),
        (document(ENV, kind="a.b/c.d", cdiVersion="0.5.0"), "kind needs cdiVersion 0.6.0"),
        (document({"additionalGids": [1]}, cdiVersion="0.6.0"), "Gids needs cdiVersion 0.7.0"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faults(content, cause):
    with pytest.raises(BadFile) as fault:
        parse(
            (content if isinstance(content, str) else json.dumps(content)).encode(), is_json=False
        )
    assert cause in str(fault.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_write_it(encoding):
    text = """\
--- # by hand
cdiVersion: 0.5.0
kind: example.org/card
devices:
- name: 0
  containerEdits: &edits
    deviceNodes: [{path: /dev/a, fileMode: 0660, uid: ~}]
- {name: 1.10, containerEdits: {<<: *edits, env: [A=1]}}
""".replace("\n", "\r\n")
    edits = {"deviceNodes": [{"path": "/dev/a", "fileMode": 0o660}]}
    assert parse(text.encode(encoding), is_json=False)["devices"] == [
        {"name": "0", "containerEdits": edits},
        {"name": "1.10", "containerEdits": edits | ENV},
    ]


def test_a_field_wins_over_a_merge_that_follows_it_and_a_null_removes_one():
    text = f"""\
cdiVersion: 1.1.0
kind: {KIND}
containerEdits: &all {{env: [A=all], additionalGids: [1], intelRdt: {{closID: gold}}}}
devices:
- {{name: a, containerEdits: {{env: [A=own], intelRdt: ~, <<: [{{additionalGids: [2]}}, *all]}}}}
"""
    [device] = parse(text.encode(), is_json=False)["devices"]
    assert device["containerEdits"] == {"env": ["A=own"], "additionalGids": [2]}


@pytest.mark.usefixtures("rootfs")
def test_nvidias_file_is_preferred_and_its_hooks_are_done_by_ociwrap(judge, policy, low, driver):
    write(low / "nvidia.yaml", cdi_files.nvidia_document(driver, "/lib/n"))
    decision = judge(requesting("nvidia.com/gpu=0"), driver.policy + policy)
    assert not (decision.found.violations or decision.found.warnings or "hooks" in decision.spec)
    assert "nvidia.libraries" not in ids(decision.found.edits)
    assert decision.plan.loader.links["/lib/n/libcuda.so.1"] == f"libcuda.so.{VERSION}"
    assert {"libcuda.so", "libcuda.so.1", "libnvidia-ml.so.1"} < set(decision.plan.loader.libraries)


def test_nvidias_file_with_an_old_uvm_major_is_stale(judge, policy, low, driver):
    stale = cdi_files.nvidia_document(driver)
    stale["containerEdits"]["deviceNodes"][1]["major"] = 510
    write(low / "nvidia.yaml", stale)
    [violation] = judge(requesting("nvidia.com/gpu=0"), driver.policy + policy).found.violations
    assert "deviceNodes[1]: says c 510:0" in violation.message and "delete it" in violation.message


@pytest.mark.usefixtures("rootfs")
def test_nvidias_hooks_are_taken_over_when_the_engine_applied_the_file(judge):
    link = "../renderD128::/dev/dri/by-path/pci-0-render"
    hooks = [
        {
            "path": "/usr/bin/nvidia-ctk",
            "args": ["nvidia-ctk", "hook", "create-symlinks", "--link", link],
        },
        {"path": "/usr/bin/nvidia-cdi-hook", "args": ["nvidia-cdi-hook", "future"]},
    ]
    spec = specs.with_device(specs.pod(), "/dev/dri/renderD128", "c", 226, 128)
    decision = judge(spec | {"hooks": {"createContainer": hooks}}, "gates.allow-hooks = []")
    assert decision.plan.finished_at_start == [link]
    assert (decision.spec["hooks"], ids(decision.found.warnings)) == (
        {"createContainer": []},
        ["nvidia.unknown-hook"],
    )
    assert specs.node_paths(decision.spec) == [
        "/dev/dri/renderD128",
        "/dev/dri/by-path/pci-0-render",
    ]


def test_an_edited_file_is_read_again_and_exec_gets_its_process_edits(wrapper, policy, low):
    wrapper.set_policy(policy)
    for value in "12":
        write(low / "a.yaml", document({"env": [f"A={value}"], "additionalGids": [44]}))
        wrapper.set_spec(requesting("a"))
        recorded(wrapper.create())
    path = specs.captured_path("containerd-exec-process")
    process = handed(wrapper.as_containerd("exec", "--process", path, "c1"), "--process")
    assert (process["env"][-1], process["user"]["additionalGids"]) == ("A=2", [0, 44])


def test_what_the_cdi_library_reads_is_read(judge, policy, low):
    write(low / "a.yaml", document({"additionalGIDs": [44], "intelRdt": {"ClosID": "/"}}))
    spec = judge(requesting("a"), policy).spec
    assert spec["process"]["user"]["additionalGids"][-1] == 44
    assert spec["linux"]["intelRdt"] == {"closID": "/"}
