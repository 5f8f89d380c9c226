"""Empty lists, and the lines that mean to tighten and cannot."""

import json
import re

import pytest

from ociwrap.policy.loader import load_policy
from ociwrap.policy.useless import useless_lines
from tests.support import specs
from tests.support.findings import ids
from tests.support.programs import PROJECT
from tests.support.wrapper import recorded

BASELINE = 'extends = "pss-baseline"\n'


def rule(namespace, *lines, name="r"):
    return "\n".join(["\n[[rule]]", f'name = "{name}"', f"match.namespace = {namespace}", *lines])


@pytest.fixture
def faults(tmp_path):
    def faults(text):
        (path := tmp_path / "policy.toml").write_text(text)
        return useless_lines(load_policy(str(path)))

    return faults


def test_an_empty_list_empties_it(judge):
    privileged = specs.pod("hostpid-sandbox", "kube-system")
    assert ids(judge(privileged, "exempt-namespaces = []").found.violations) == ["gates.host-pid"]
    policy = 'gates.only-capabilities = "ALL"' + rule('"team-a"', "gates.only-capabilities = []")
    assert ids(judge(specs.pod(), policy).found.violations) == ["gates.capability"]
    assert judge(specs.pod(namespace="other"), policy).found.violations == []


def test_a_list_that_was_emptied_and_filled_is_shown_as_it_is(wrapper, load):
    (wrapper.directory / "base.toml").write_text("exempt-namespaces = []")
    wrapper.set_policy('extends = "base.toml"\nexempt-namespaces = "ops"')
    assert load(wrapper("policy", "show").stdout)["settings"]["exempt-namespaces"] == ["ops"]


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        (BASELINE + 'gates.only-capabilities = ["NET_BIND_SERVICE"]', 2, 'reset = ["gates.only-c'),
        ('gates.allow-capabilities = ["NET_BIND_SERVICE"]', 1, 'only-capabilities = ["NET_BIND'),
        (rule('"kube-system"', 'mode = "enforce"'), 5, "exempt-namespaces = []"),
        (rule('["a", "kube-system"]', 'mode = "enforce"'), 5, "exempt-namespaces = []"),
        (rule('"kube-system"', "gates.host-network = false"), 5, "exempt-namespaces = []"),
        ('exempt-namespaces = "o*"' + rule('"ops"', 'refuse = "no"'), 5, '= ["kube-system"]'),
        (
            'gates.allow-rw-binds = "/srv"' + rule('"a"', 'gates.allow-rw-binds = "/srv/a"'),
            5,
            "reset",
        ),
        ('gates = { allow-rw-binds = "/srv", allow-ro-binds = "/srv/a" }', 1, "allow-rw-binds"),
        (
            'devices.allow = ["/dev/a", "/dev/b"]' + rule('"a"', 'devices.allow = "/dev/a"'),
            5,
            "reset",
        ),
        ('nvidia.allow-gpus = "all"' + rule('"a"', 'nvidia.allow-gpus = "0"'), 5, "reset"),
        ('defaults.drop-capabilities = "SYS_PTRACE"', 1, "force.drop-capabilities"),
        ('extends = "nvidia"\ngates.system-binds = false', 2, "gates.privileged = false"),
        (rule('"a"', "gates.privileged = true", "gates.system-binds = false"), 6, "beside it"),
        (BASELINE + 'gates.only-capabilities = ["CHOWN"]', 2, 'drop-capabilities = ["ALL"]'),
        ('gates.allow-capabilities = ["IPC_LOCK"]', 1, "delete the line"),
        (rule("[]", "gates.host-network = false"), 5, "fill it in"),
        ("kubernetes = false" + rule('"a"', "gates.min-uid = 1"), 5, "kubernetes = true"),
        (
            rule('"team-*"', 'gates.allow-system-binds = "/var/log:rw"')
            + rule('"team-a"', 'gates.allow-system-binds = "/var/log:ro"', name="s"),
            9,
            "reset",
        ),
    ],
)
def test_these_have_no_effect(faults, text, line, advice):
    [fault] = faults(text)
    assert re.search(rf"policy\.toml:{line}: \S+ has no effect: ", fault) and advice in fault


@pytest.mark.parametrize(
    "text",
    [
        'exempt-namespaces = ["kube-system"]',
        'exempt-namespaces = ["kube-system", "ops"]',
        BASELINE + 'gates.only-capabilities = ["NET_BIND_SERVICE", "NET_ADMIN"]',
        BASELINE + 'reset = "gates.only-capabilities"\ngates.only-capabilities = "CHOWN"',
        'gates.allow-capabilities = ["NET_BIND_SERVICE", "SYS_TIME"]',
        'gates.allow-capabilities = ["NET_ADMIN"]',
        "gates.allow-capabilities = []",
        'mode = "audit"' + rule('"*"', 'mode = "enforce"'),
        rule('"kube-system"', 'mode = "audit"', "gates.host-network = false"),
        rule('"kube-system"', "nvidia.docker-hook = false", 'audit.file = "/a"'),
        rule('["a", "kube-system"]', "gates.host-network = false"),
        "exempt-namespaces = []" + rule('"kube-system"', 'mode = "enforce"'),
        BASELINE
        + rule('"team-*"', "gates.only-capabilities = []")
        + rule('"*-a"', 'gates.only-capabilities = "CHOWN"', name="s"),
        rule('"a"', 'devices.allow = ["/dev/a", "/dev/b"]')
        + rule('["a", "b"]', 'devices.allow = "/dev/a"', name="s"),
    ],
)
def test_these_have_one_or_mean_none(faults, text):
    assert faults(text) == []


@pytest.mark.parametrize(
    "name",
    [
        *("knative", "nvidia", "pss-restricted"),
        *(str(path) for path in PROJECT.glob("examples/**/*.toml") if path.stem != "cases"),
    ],
)
def test_the_projects_own_policies_have_none_nor_as_they_are_shown(wrapper, faults, name):
    assert useless_lines(load_policy(name)) == []
    assert faults(wrapper("policy", "show", name).stdout) == []


def test_check_fails_and_containers_still_start(wrapper):
    wrapper.set_policy('gates.allow-capabilities = ["NET_BIND_SERVICE"]')
    result = wrapper("policy", "check")
    assert (
        result.returncode == 1
        and result.stdout.startswith("error: ")
        and "ok:" not in result.stdout
    )
    assert len(json.loads(wrapper("policy", "check", "--format=json").stdout)["errors"]) == 1
    recorded(wrapper.create())


@pytest.mark.parametrize(
    ("base", "words"),
    [("default", "0 warnings"), ("pss-baseline", "allow-ro-binds"), ("nvidia", "gates.privileged")],
)
def test_an_exception_to_a_gate_that_judges_nothing_is_warned_of(wrapper, base, words):
    wrapper.set_policy(f'extends = "{base}"\ngates.allow-system-binds = "/var/log:ro"')
    result = wrapper("policy", "check")
    assert result.returncode == 0 and words in result.stdout
