"""`ociwrap cdi generate`, and the requests that an engine makes from its file."""

import json
import shlex

import pytest
import yaml

from ociwrap.doctor.devices import check_cdi
from ociwrap.host.cdi_document import parse
from ociwrap.host.machine import Machine
from tests.support import cdi_files, specs
from tests.support.findings import everything, ids
from tests.support.stand_in_driver import BY_VARIABLE, GPUS, MIGS, VERSION
from tests.support.wrapper import refusal

STORED = specs.DATA / "stored/cdi-request-1.yaml"


def applied(spec, *names, text=None):
    """As an engine does it. integration/test_podman.py has a real one."""
    devices = yaml.safe_load(text or STORED.read_text())["devices"]
    hooks = [one["containerEdits"]["hooks"][0] for one in devices if one["name"] in names]
    return spec | {"hooks": {"createRuntime": [{k: h[k] for k in ("path", "args")} for h in hooks]}}


def gpus_of(decision):
    return [path for path in specs.node_paths(decision.spec) if path[-1].isdecimal()]


def test_it_has_every_name_and_no_file_of_the_driver(wrapper, own_driver):
    own_driver.split_last_gpu()
    wrapper.set_policy(own_driver.policy)
    as_yaml, as_json = (wrapper("cdi", "generate", *more) for more in ([], ["--format=json"]))
    document = parse(as_yaml.stdout.encode(), is_json=False)
    assert (document, as_yaml.stderr) == (json.loads(as_json.stdout), "")
    assert [device["name"] for device in document["devices"]] == [
        *("all", "0", GPUS[0].uuid, "1", GPUS[1].uuid, "2", GPUS[2].uuid),
        *("2:1", MIGS[1][0], "2:0", MIGS[0][0]),
    ]
    assert VERSION not in as_yaml.stdout and str(own_driver.root) not in as_yaml.stdout


def test_before_the_driver_is_loaded_only_all_is_defined(wrapper):
    wrapper.set_policy(f'nvidia.proc-root = "{wrapper.directory}"')
    result = wrapper("cdi", "generate")
    assert [device["name"] for device in yaml.safe_load(result.stdout)["devices"]] == ["all"]
    assert result.returncode == 0 and "no NVIDIA driver is loaded" in result.stderr


def test_a_whole_file_is_kept_while_the_driver_is_away(wrapper, driver, tmp_path):
    away, generate = f'nvidia.proc-root = "{tmp_path}"', ("cdi", "generate", "--output")
    path = tmp_path / "nvidia.yaml"
    for policy in (away, away, driver.policy):
        wrapper.set_policy(policy)
        assert wrapper(*generate, path).returncode == 0
    whole = path.read_text()
    wrapper.set_policy(away)
    message = refusal(wrapper(*generate, path), 2)
    assert "was kept" in message and "no NVIDIA driver is loaded" in message
    assert path.read_text() == whole and GPUS[0].uuid in whole


def test_doctor_finds_a_file_from_before_the_gpus_changed(wrapper, load, own_driver, tmp_path):
    text, path = f'{own_driver.policy}cdi.spec-dirs = "{tmp_path}/cdi"', tmp_path / "cdi/a.yaml"
    wrapper.set_policy(text)

    def found():
        return list(check_cdi(load(text), Machine("/")))

    wrapper("cdi", "generate", "--output", path)
    assert [one.message for one in found()] == ["7 devices in 1 file"]
    own_driver.split_last_gpu()
    [outdated] = found()
    assert outdated.status == "warning"
    assert wrapper(*shlex.split(outdated.remedy)[1:]).returncode == 0
    assert [one.message for one in found()] == ["11 devices in 1 file"]


def test_on_wsl2_it_points_to_nvidias_generator(wrapper, tmp_path):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/dxg").touch()
    wrapper.set_policy(f'nvidia = {{ proc-root = "{tmp_path}", dev-root = "{tmp_path}" }}')
    assert "nvidia-ctk cdi generate --mode=wsl" in refusal(wrapper("cdi", "generate"), 2)


def test_output_keeps_a_foreign_file_and_names_rivals(wrapper, driver, tmp_path):
    wrapper.set_policy(f"{driver.policy}cdi.spec-dirs = []")
    path = cdi_files.write(tmp_path / "cdi/nvidia.json", cdi_files.nvidia_document(driver))
    theirs = path.read_text()
    for _ in range(2):
        assert wrapper("cdi", "generate", "--output", path).stderr == ""
    assert json.loads(path.read_text())["devices"][0]["name"] == "all"
    assert path.with_name("nvidia.json.before-ociwrap").read_text() == theirs
    path.write_text("another")
    wrapper("cdi", "generate", "--output", path)
    assert {file.read_text() for file in path.parent.glob("*-ociwrap")} == {theirs, "another"}
    for directory in ("", f"{tmp_path}/new/", tmp_path):
        assert "is a directory" in refusal(wrapper("cdi", "generate", "--output", directory), 2)
    said = wrapper("cdi", "generate", "--output", path.with_suffix(".yml")).stderr
    assert "will not find" in said and f"{path} defines nvidia.com/gpu too" in said
    mixed = wrapper("cdi", "generate", "--format=yaml", "--output", path)
    assert "would be read as JSON" in refusal(mixed, 2)


def test_doctor_finds_a_second_file_that_the_engine_would_stumble_on(load, stand_in_host, tmp_path):
    policy = load(f'cdi.spec-dirs = "{tmp_path}/cdi"')
    for name, status in (("a", "ok"), ("b", "error")):
        cdi_files.write(tmp_path / f"cdi/{name}.yaml", STORED.read_text())
        assert [found.status for found in check_cdi(policy, stand_in_host())] == [status]


@pytest.mark.usefixtures("rootfs")
class TestRequests:
    def test_the_stored_form_gives_those_gpus_and_its_hooks_are_not_run(self, judge, driver):
        spec = applied(specs.plain(), "0", GPUS[2].uuid)
        decision = judge(spec, f'{driver.policy}gates.allow-hooks = []\ndevices.allow = "c *:*"')
        assert gpus_of(decision) == ["/dev/nvidia3", "/dev/nvidia1"]
        assert (decision.spec["hooks"]["createRuntime"], decision.found.violations) == ([], [])

    def test_it_beats_the_variable(self, judge, driver):
        spec = applied(specs.asking_for("1"), "1", "0")
        assert gpus_of(judge(spec, driver.policy + BY_VARIABLE)) == ["/dev/nvidia3", "/dev/nvidia0"]

    def test_the_policy_still_holds(self, judge, driver):
        spec = applied(specs.plain(), "all")
        assert ids(judge(spec, driver.policy + "nvidia.max-gpus = 1").found.violations) == [
            "nvidia.too-many"
        ]
        ignored = judge(spec, driver.policy + "devices.keep-allocated = false")
        assert everything(ignored) == ["nvidia.hook", "nvidia.request-ignored"]

    def test_a_later_form_is_refused(self, judge, driver):
        spec = applied(
            specs.plain(), "0", text=STORED.read_text().replace("request-1", "request-2")
        )
        assert ids(judge(spec, driver.policy).found.violations) == ["cdi.bad-file"]

    def test_ociwrap_itself_asks_the_driver_and_not_the_file(self, judge, driver, tmp_path):
        cdi_files.write(tmp_path / "cdi/nvidia.yaml", STORED.read_text())
        policy = f'{driver.policy}{BY_VARIABLE}cdi.spec-dirs = "{tmp_path}/cdi"'
        assert gpus_of(judge(specs.asking_for("nvidia.com/gpu=1"), policy)) == ["/dev/nvidia0"]
