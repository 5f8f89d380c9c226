"""`install containerd` and `uninstall`, with containerd 1.6, 1.7 and 2 reading the result."""

import json
import tomllib

import pytest

from integration.lab.cluster import Cluster
from integration.lab.components import RUNTIMES
from integration.lab.containerd import Containerd
from integration.lab.containerd_configs import (
    CONFIGS,
    DIRECTORY,
    DROP_IN,
    SCATTERED,
    each_version,
    in_and_out,
)
from integration.lab.lab import open_lab
from integration.lab.node import CONFIG, V2, V3, default, handler
from integration.lab.server import serving
from tests.support.programs import OCIWRAP, copy_installation
from tests.support.wrapper import refusal


@each_version
@pytest.mark.parametrize("name", CONFIGS)
def test_the_handler_is_a_copy_of_the_default_one(node, name):
    node.write(CONFIG, original := CONFIGS[name])
    node.lab.path(CONFIG).chmod(0o640)
    for report in in_and_out(node, "--default"):
        section = node.section()
        ours, runc = (section["runtimes"][one] for one in ("ociwrap", "runc"))
        assert node.options() == (str(node.program), True)
        assert ours["pod_annotations"] == runc["pod_annotations"]
        assert section["default_runtime_name"] == "ociwrap"
        assert (report["restart"], report["notes"]) == ("systemctl restart containerd", [])
        comments = [line[line.index("#") :] for line in original.splitlines() if "#" in line]
        assert all(comment in node.read(CONFIG) for comment in comments)
        assert node.read(f"{CONFIG}.before-ociwrap") == original
        assert node.lab.path(CONFIG).stat().st_mode & 0o777 == 0o640


@each_version
@pytest.mark.parametrize(
    "text", ["", "# nothing\n", 'root = "/a"\n[debug]\nlevel = "info"\n', None]
)
def test_a_config_that_names_no_handler_keeps_runc(node, text):
    if text is None:  # containerd's own, which is what kubeadm's docs start from
        text = node.lab.output(node.containerd, "config", "default")
    node.write(CONFIG, text)
    for _ in in_and_out(node):
        assert sorted(node.section()["runtimes"]) == ["ociwrap", "runc"]


@each_version
def test_with_no_config_at_all(node):
    node.change("install", "--default")
    assert sorted(node.section()["runtimes"]) == ["ociwrap", "runc"]
    node.change("uninstall")
    assert (list(node.section()["runtimes"]), node.section()["default_runtime_name"]) == (
        ["runc"],
        "runc",
    )


def test_pods_are_told_to_name_the_class_only_if_the_handler_is_not_the_default(node):
    node.write(CONFIG, CONFIGS["stock"])
    assert "give pods runtimeClassName: ociwrap" in node.call("install").stdout
    for flags in (["--default"], []):  # it stays the default
        said = node.call("install", *flags).stdout
        assert (
            "no RuntimeClass are to get the handler ociwrap" in said
            and "kind: RuntimeClass" in said
        )
        assert "give pods" not in said


def test_doctors_remedy_for_another_handler_works_as_printed(node):
    node.write(CONFIG, CONFIGS["stock"])
    node.change("install", "--default")
    command = node.faults("bypass").partition("; ociwrap ")[2].partition(", or")[0]
    said = node.lab.output(node.program, *command.split())
    assert "Pods of the handler runc keep their class" in said
    assert node.faults("bypass") == ""


def test_every_file_is_put_back_if_the_real_ones_mean_something_else(node):
    """This containerd reports one value differently, and only of the real, changed files."""
    node.write(CONFIG, CONFIGS["stock"])
    script = f'[ "$2" = {CONFIG} ] && [ -e {DROP_IN} ] && edit=/shim.load/s/5s/6s/'
    node.write("/etc/fickle", f'#!/bin/sh\n{script}\n{node.containerd} "$@" | sed "$edit"\n')
    node.lab.path("/etc/fickle").chmod(0o755)
    files, changed = node.files(DIRECTORY), node.lab.path(CONFIG).stat().st_mtime_ns
    message = refusal(node.call("install", "--containerd=/etc/fickle", "--policy=knative"), 2)
    assert message.startswith("every file was put back: ") and '"6s", not as "5s"' in message
    assert (node.files(DIRECTORY), node.lab.path(CONFIG).stat().st_mtime_ns) == (files, changed)
    assert not node.lab.path(DROP_IN).parent.exists()
    assert not node.program.with_name("ociwrap-knative").is_symlink()


def test_the_model_is_not_the_runc_that_containerd_2_adds(node):
    more = 'base_runtime_spec = "/etc/base.json"\n'
    node.write(CONFIG, "version = 3\n" + default(V3, "gpu") + handler(V3, "gpu", more=more))
    for _ in in_and_out(node, "--default"):
        assert node.options() == (str(node.program), True)
        assert node.section()["runtimes"]["ociwrap"]["base_runtime_spec"] == "/etc/base.json"


def test_a_change_of_runtime_is_told(node):
    crun = RUNTIMES["debian-crun"]
    node.write(CONFIG, "version = 3\n" + handler(V3, program=str(crun)))
    node.write("/run/bin/policy.toml", f'runtime = "{RUNTIMES["debian-runc"]}"')
    (node.lab.etc / "policy.toml").write_text(node.read("/run/bin/policy.toml"))
    [note] = node.change("install", "--dry-run")["notes"]
    assert f"where the handler runc uses {crun}" in note
    (node.lab.etc / "policy.toml").write_text(
        note[note.index("runtime = ") : -len(" in the policy")]
    )
    assert node.change("install")["notes"] == []


@each_version
def test_annotations_that_the_policy_needs(node):
    node.write(CONFIG, CONFIGS["stock"])
    rule = '[[rule]]\nname = "a"\nmatch.annotations."b.example/tier" = "x"\ndefaults.env.A = 1'
    (node.lab.etc / "policy.toml").write_text(f"cdi.annotations = true\n{rule}")
    remedy = "--pod-annotations b.example/tier --pod-annotations 'cdi.k8s.io/*'"
    assert node.change("install")["notes"][0].endswith(remedy)
    assert node.faults("annotations").endswith(remedy)
    flags = "--pod-annotations=b.example/*", "--pod-annotations=cdi.k8s.io/*"
    assert node.change("install", *flags)["notes"] == []
    assert not node.change("install")["changed"]
    patterns = node.section()["runtimes"]["ociwrap"]["pod_annotations"]
    assert (patterns, node.faults("annotations")) == (
        ["a.example/*", "b.example/*", "cdi.k8s.io/*"],
        "",
    )


@each_version
def test_uninstall_keeps_what_was_changed_since_and_other_handlers(node):
    node.write(CONFIG, CONFIGS["stock"])
    node.change("install", "--default")
    node.change("install", "--policy=knative")
    node.write(CONFIG, node.read(CONFIG) + "# added later\n")
    node.change("uninstall", "--handler=ociwrap")
    section = node.section()
    assert sorted(section["runtimes"]) == ["ociwrap-knative", "runc"]
    assert section["default_runtime_name"] == "runc"
    node.change("uninstall")
    assert "# added later" in node.read(CONFIG)
    assert tomllib.loads(node.read(CONFIG)) == tomllib.loads(CONFIGS["stock"])


@each_version
@pytest.mark.parametrize("removals", [[[]], [["--handler=ociwrap"], ["--handler=second"]]])
def test_a_removed_handler_is_not_restored_as_the_default(node, removals):
    node.change("install", "--default")  # there is no file to save yet, so the next saves this one
    node.change("install", "--default", "--handler=second")
    for flags in removals:
        node.change("uninstall", *flags)
    assert node.section()["default_runtime_name"] == "runc"


@each_version
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_operators_keys_and_comments_stay(node, newline):
    own = handler(V2, "ociwrap", "/old/ociwrap", 'cni_conf_dir = "/mine"  # tuned\n')
    rest = "\n# about\n# metrics\n[metrics]\ngrpc_histogram = true\n"
    node.write(CONFIG, text := (SCATTERED + own + rest).replace("\n", newline))
    node.change("install")
    assert node.read(CONFIG) == text.replace("/old/ociwrap", str(node.program))
    node.change("uninstall")
    assert node.read(CONFIG) == (SCATTERED + rest).replace("\n", newline)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]',
            "disables the CRI plugin",
        ),
        ('disabled_plugins = ["cri"]', "disables the CRI plugin"),
        ("[plugins.cri]\na = 1", "is of version 1"),
        ("version = ", "not valid TOML"),
        ('version = "2"', "version must be a number"),
        ("imports = [1]", "imports must be an array of strings"),
        ('version = 2\nimports = ["gone.toml"]', "imports gone.toml, which is missing"),
        (f"version = 2\n[plugins.{V2}.containerd]\nruntimes = 1", "runtimes must be a table"),
        (f"version = 2\n[plugins.{V2}.containerd.runtimes]\na = 1", "runtimes.a must be a table"),
        (f'version = 2\n[plugins.{V2}]\nenable_selinux = "maybe"', f"containerd rejects {CONFIG}"),
        (SCATTERED.replace("runtimes.runc", "runtimes.ociwrap"), "is not ociwrap's"),
        (SCATTERED.replace("runc.v2", "runsc.v1"), "it must be io.containerd.runc.v2"),
    ],
)
@pytest.mark.parametrize("node", ["1.6", "2"], indirect=True)
def test_what_is_not_edited(node, text, cause):
    node.write(CONFIG, text)
    assert cause in refusal(node.call("install"), 2)
    assert node.files(DIRECTORY) == {CONFIG: text.encode()}


def test_a_new_policy_for_the_default_handler_is_tried_on_running_pods(node):
    spec = {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {"args": ["a"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
        "mounts": [{"destination": "/h", "type": "bind", "source": "/", "options": ["rbind"]}],
    }
    node.write("/run/own/io.containerd.runtime.v2.task/k8s.io/a/config.json", json.dumps(spec))
    handlers = default(V3, "ociwrap") + handler(V3, "ociwrap", "/old/ociwrap")
    node.write(CONFIG, f'version = 3\nstate = "/run/own"\n{handlers}')
    for more in (["--default"], []):
        result = node.call(
            "install", "--handler=ociwrap", "--policy=knative", "--format=json", *more
        )
        assert result.returncode == 1 and json.loads(result.stdout)["refused"]


@pytest.mark.parametrize("version", ["1.6", "1.7"])
def test_a_pod_under_containerd_1(rootfs, version):
    with open_lab() as lab:
        containerd = Containerd(lab, rootfs, (), version)
        (lab.etc / "policy.toml").write_text('defaults.env.TZ = "UTC"')
        program = copy_installation(lab.work / "prefix")
        lab.output(program, "install", "containerd", "--default")
        containerd.restart()
        container, cluster = {"command": ["sh", "-c", "echo $TZ"]}, Cluster(containerd)
        assert cluster.start_pod("a", container, runtimeClassName=None).output() == "UTC\n"
        with serving(lab, program) as taken:
            assert cluster.start_pod("b", container, runtimeClassName=None).output() == "UTC\n"
            lab.wait_for("both creates", lambda: taken() == 2)
        # containerd 1 cannot tell the kubelet its driver.
        containerd.config.write_text(
            containerd.config.read_text().replace("Cgroup = false", "Cgroup = true")
        )
        assert "ociwrap uses systemd and the kubelet cgroupfs" in lab.run(OCIWRAP, "doctor").stdout


def test_a_line_with_no_effect_keeps_out_a_new_policy_but_not_one_in_use(node):
    node.write(CONFIG, "version = 3\n")
    useless = 'gates.allow-capabilities = ["NET_BIND_SERVICE"]'
    (node.lab.etc / "policy.toml").write_text(useless)
    refused = node.call("install")
    assert refused.returncode == 2 and "has no effect" in refused.stderr
    assert node.read(CONFIG) == "version = 3\n"
    (node.lab.etc / "policy.toml").write_text("")
    node.change("install")
    (node.lab.etc / "policy.toml").write_text(useless)
    assert "has no effect" in str(node.change("install")["notes"])


@pytest.mark.parametrize("node", ["1.7"], indirect=True)
def test_a_second_install_saves_no_handler_of_the_first(node):
    node.change("install")
    node.change("install", "--handler=b", "--default")
    assert "ociwrap" not in node.read(f"{node.config}.before-ociwrap")
    node.change("uninstall")
    assert list(node.files("/etc/containerd")) == [node.config]
