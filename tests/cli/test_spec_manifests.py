"""`spec --check` on manifests: its inputs, its reports and its progress."""

import json
import os
import pty
import subprocess

import pytest

from integration.bench.timing import build_peak_meter
from tests.support import specs
from tests.support.findings import with_root_uncommented
from tests.support.manifests import pod, pod_text
from tests.support.programs import PROJECT

SERVICE = "apiVersion: v1\nkind: Service\nmetadata: {name: a}\n"


def lines(wrapper, *arguments, **options):
    result = wrapper("spec", "--check", "--format=json", *arguments, **options)
    assert result.stderr == ""
    return result.returncode, list(map(json.loads, result.stdout.splitlines()))


def test_the_report(wrapper):
    wrapper.set_policy("gates.min-uid = 1")
    admitted = pod_text(securityContext={"runAsUser": 1})
    documents = admitted, pod_text(name="debug", hostPID=True), SERVICE, pod_text({"image": 7})
    result = wrapper("spec", "--check", "-n", "shop", "-", input="\n---\n".join(documents))
    violation = [
        "Violations",
        "  gates.host-pid  shares the host's PID namespace  (spec.hostPID)",
        "                  to allow: gates.host-pid = true  # ROOT ON THE NODE",
    ]
    assert (result.returncode, result.stderr) == (2, "")
    assert result.stdout.splitlines() == [
        "ADMITTED -:1: Pod shop/web: unchanged",
        "REFUSED -:3: Pod shop/debug: 2 violations, 1 not judged",
        "",
        f"its sandbox (policy {wrapper.policy})",
        *violation,
        "",
        f"container main (policy {wrapper.policy})",
        *violation,
        "Not judged",
        "  manifest.not-judged  only the image shows its user, which gates.min-uid judges; "
        "set runAsUser  (spec.containers[0].securityContext.runAsUser)",
        "",
        "ERROR standard input:10: spec.containers[0].image must be a string; "
        "put it in quotes (Pod shop/web)",
        "1 admitted, 1 refused, 1 error",
        "passed over: 1 Service",
    ]


def test_json_has_the_members_of_a_bundles_line_and_two_more(wrapper):
    (wrapper.directory / "pod.json").write_text(pod_text({"args": ['"ociVersion"', "ociVersion"]}))
    status, (bundle, sandbox, container) = lines(wrapper, "bundle", "pod.json")
    assert status == 0
    assert list(sandbox) == list(container) == [*bundle, "workload", "container"]
    assert [
        (line["source"], line["workload"], line["container"]) for line in (sandbox, container)
    ] == [
        ("pod.json", "Pod default/web", None),
        ("pod.json", "Pod default/web", "main"),
    ]


def test_a_config_that_looks_a_little_like_a_manifest_is_still_a_bundle(wrapper):
    text = json.dumps(specs.plain() | {"annotations": {"kind": "Pod", "apiVersion": "v1"}})
    _, [line] = lines(wrapper, "-", input=text)
    assert "workload" not in line and line["verdict"] == "admit"


def test_the_namespace_flag_is_for_those_that_name_none(wrapper):
    named = pod(hostPID=True) | {"metadata": {"name": "named", "namespace": "shop"}}
    text = json.dumps([pod(hostPID=True), named])
    status, found = lines(wrapper, "--namespace=kube-system", "-", input=text)
    assert status == 1
    assert {(line["workload"], line["verdict"]) for line in found} == {
        ("Pod kube-system/web", "admit"),
        ("Pod shop/named", "refuse"),
    }


def test_an_unset_variable_is_no_namespace(wrapper):
    result = wrapper("spec", "--check", "-n", "", "-", input=pod_text())
    assert (result.returncode, result.stdout) == (2, "") and "is no namespace" in result.stderr


def test_a_folder(wrapper):
    for path, text in {
        "b.YML": pod_text(name="b"),
        "a/deep.json": pod_text(name="deep"),
        "Chart.yaml": "apiVersion: v2\nname: chart",
        "config.json": '{"an application": "of its own"}',
        "README.md": "{",
        ".git/hidden.yaml": "{",
        "broken.yaml": "{",
    }.items():
        (wrapper.directory / "repo" / path).parent.mkdir(parents=True, exist_ok=True)
        (wrapper.directory / "repo" / path).write_text(text)
    (wrapper.directory / "repo/a/loop").symlink_to("..")
    (wrapper.directory / "repo/gone.yaml").symlink_to("absent")
    status, found = lines(wrapper, "repo")
    assert status == 2
    assert [(line["source"], line["verdict"]) for line in found if not line.get("container")] == [
        ("repo/b.YML", "admit"),
        ("repo/broken.yaml", "error"),
        ("repo/gone.yaml", "error"),
        ("repo/a/deep.json", "admit"),
    ]
    (wrapper.bundle / "stray.yaml").write_text("{")
    assert lines(wrapper, "bundle")[0] == 0


def test_other_kinds_alone_pass_but_nothing_at_all_does_not(wrapper):
    assert lines(wrapper, "-", input=SERVICE) == (0, [])
    assert lines(wrapper, "-", input="")[0] == 2


def test_text_from_a_manifest_cannot_drive_the_terminal(wrapper):
    hostile = "\x1b]0;x\x07\nADMITTED\u202e"
    text = json.dumps([pod({"name": hostile}, hostile, hostPID=True), {"kind": hostile}])
    printed = wrapper("spec", "--check", "-", input=text).stdout.split("\n")
    assert all(line.isprintable() and not line.startswith("ADMITTED") for line in printed)


def test_progress_shows_on_a_terminal_and_is_cleared(wrapper):
    (wrapper.directory / "many.json").write_text(json.dumps([pod()] * 120))
    reader, writer = pty.openpty()
    command = [wrapper.program, "spec", "--check", wrapper.directory / "many.json"]
    result = subprocess.run(command, env=wrapper.env, stdout=subprocess.PIPE, stderr=writer)
    os.close(writer)
    with open(reader, "rb", buffering=0) as terminal:
        assert terminal.read(1 << 16).endswith(b"\r120 workloads so far\r\x1b[K")
    assert result.stdout.count(b"ADMITTED") == 120 and b"so far" not in result.stdout
    assert wrapper("spec", "--check", "many.json").stderr == ""


def test_a_judged_pod_is_not_kept_in_memory(wrapper):
    meter, peaks = build_peak_meter(wrapper.directory), []
    for count in (1, 500):
        (path := wrapper.directory / "pods.json").write_text(json.dumps([pod()] * count))
        printed = subprocess.check_output(
            [meter, wrapper.program, "spec", "--check", path], env=wrapper.env
        )
        peaks.append(int(printed.split()[-1]))
    assert peaks[1] - peaks[0] < 10_000  # KiB


def with_host_path(name, namespace, path):
    mounts = [{"name": "v", "mountPath": "/m", "readOnly": True}]
    spec = {"containers": [{"name": "main", "image": "a", "volumeMounts": mounts}]}
    spec["volumes"] = [{"name": "v", "hostPath": {"path": path}}]
    metadata = {"name": name, "namespace": namespace}
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


CLUSTER = "\n---\n".join(
    with_host_path(*pod)
    for pod in (("a", "logs", "/var/log"), ("b", "shop", "/srv"), ("c", "kube-system", "/etc"))
)


def test_in_audit_mode_the_count_says_what_enforce_then_refuses(wrapper):
    wrapper.set_policy('mode = "audit"')
    results = [
        wrapper("spec", "--check", *flags, "-", input=CLUSTER) for flags in ([], ["--enforce"])
    ]
    assert [(result.returncode, result.stdout.splitlines()[-1]) for result in results] == [
        (0, "3 admitted (1 would be refused but for audit mode), 0 refused, 0 errors"),
        (1, "2 admitted, 1 refused, 0 errors"),
    ]


def test_suggest_writes_the_rules_that_admit_them(wrapper):
    result = wrapper("spec", "--check", "--suggest", "-", input=CLUSTER)
    assert result.returncode == 1 and result.stdout.count("[[rule]]") == 1
    assert '# gates.allow-system-binds = ["/var/log:ro"]' in result.stdout
    wrapper.set_policy(with_root_uncommented(result.stdout))
    assert wrapper("spec", "--check", "-", input=CLUSTER).returncode == 0


def test_suggest_gives_net_raw_back_to_a_container_that_may_need_it(wrapper):
    rules = wrapper("spec", "--check", "--suggest", "-", input=pod_text(hostNetwork=True)).stdout
    assert rules.count("[[rule]]") == 1 and 'container = ["main"]' in rules
    assert '# gates.allow-capabilities = ["NET_RAW"]' in rules


def test_suggest_lists_a_path_as_nodes_with_and_without_a_link_spell_it(wrapper):
    arguments = "spec", "--check", "--suggest", "--policy=pss-baseline", "-"
    rules = wrapper(*arguments, input=with_host_path("a", "shop", "/lib/modules")).stdout
    assert '-binds = ["/lib/modules", "/usr/lib/modules"]' in rules


def test_the_example_add_ons_need_their_narrow_rules_and_no_more(wrapper):
    def tally(policy):
        arguments = "spec", "--check", "--policy", policy, "manifests"
        printed = wrapper(*arguments, cwd=PROJECT / "examples/cluster-add-ons").stdout
        return next(line for line in printed.splitlines() if " admitted, " in line)

    assert tally("default") == "2 admitted, 5 refused, 0 errors"
    assert tally("narrow.toml") == "7 admitted, 0 refused, 0 errors"


@pytest.mark.parametrize("policy", ["default", "pss-baseline"])
def test_advice_that_gives_the_node_away_is_marked(wrapper, policy):
    arguments = "spec", "--check", "--policy", policy, "-"
    text = wrapper(*arguments, input=with_host_path("a", "shop", "/run")).stdout
    assert [line for line in text.splitlines() if "to allow" in line][-1].endswith(
        "# ROOT ON THE NODE"
    )
