"""Which pods a trial starts, and that the temporary policy gives each what was planned."""

import math

import pytest

from ociwrap.doctor.trial import specs
from ociwrap.doctor.trial.plan import MARK, TOP_LEVEL, plan_pods, temporary_policy
from ociwrap.host.machine import Machine
from ociwrap.oci.subject import identify
from ociwrap.policy.loader import load_policy
from ociwrap.policy.select import select
from tests.support.specs import DATA

LIMIT = "force.rlimits.core = 7"


def rule(name, body, match='namespace = "team"'):
    return f'[[rule]]\nname = "{name}"\nmatch = {{ {match} }}\n{body}\n'


@pytest.fixture
def plan_of(tmp_path):
    def plan_of(text, deadline=math.inf):
        (path := tmp_path / "policy.toml").write_text(text)
        loaded = load_policy(str(path))
        plan = plan_pods(loaded.compile(), Machine(str(tmp_path)), "/trial", deadline)
        (temporary := tmp_path / "temporary.toml").write_text(temporary_policy(loaded, plan.pods))
        compiled = load_policy(str(temporary)).compile()
        for pod in plan.pods:
            annotations = specs.container_spec("", {})["annotations"] | {MARK: pod.mark}
            subject = identify(annotations, compiled["settings"]["kubernetes"])
            given = select(compiled, subject).settings
            assert given == pod.settings | {"mode": given["mode"]}
            assert given["mode"] == pod.settings["mode"] or given["exempt-namespaces"] == ["*"]
        return plan

    return plan_of


@pytest.mark.parametrize(
    ("text", "tried"),
    [
        (rule("a", LIMIT), ["a"]),
        (rule("a", LIMIT, 'image = "[ab]/*", annotations."x.example/y" = "z"'), ["a"]),
        (rule("a", LIMIT, 'namespace = ["kube-system", "team"]'), ["a"]),
        (rule("a", LIMIT) + rule("b", LIMIT, 'namespace = "other"'), ["a"]),
        (rule("a", "network.mtu = 1400"), ["a"]),
        (rule("a", LIMIT, 'namespace-labels.tier = "gol*"'), ["a"]),
        (
            'mode = "audit"\n'
            + rule("a", 'mode = "enforce"', 'namespace-labels.tier = "*"')
            + rule("b", LIMIT, 'namespace-labels.tier = "gold"'),
            ["b"],
        ),
        (rule("a", 'ceilings = { memory = "1g", on-violation = "refuse" }'), ["a"]),
        (rule("a", f"unless.pod = '*'\n{LIMIT}", ""), ["a"]),
        (f'mode = "audit"\n{LIMIT}\n' + rule("a", 'mode = "enforce"'), ["a"]),
        (
            'mode = "audit"\n'
            + rule("a", 'mode = "enforce"', 'namespace = "t*"')
            + rule("b", LIMIT),
            ["b"],
        ),
        (rule("a", "gates.privileged = true\nnvidia.max-gpus = 2"), []),
        (rule("a", f'{LIMIT}\nmode = "audit"'), []),
        (rule("a", f'{LIMIT}\nrefuse = "no"'), []),
        (rule("a", LIMIT, 'namespace = "kube-system"'), []),
        (rule("a", LIMIT, "pod = []"), []),
        ("kubernetes = false\n" + rule("a", LIMIT), []),
        ('exempt-namespaces = "*"\n' + rule("a", LIMIT, 'pod = "a"'), []),
    ],
)
def test_a_rule_is_tried_if_it_makes_something_else_of_a_pod(plan_of, text, tried):
    labels = [pod.label for pod in plan_of(text).pods]
    assert labels == [TOP_LEVEL, *(f'the rule "{name}"' for name in tried)]


@pytest.mark.parametrize(
    "text",
    [
        'extends = "pss-restricted"\ngates.min-uid = 70000\ngates.allow-mount-types = []\n',
        'extends = "knative"\nknative.serving-containers = "*"\n',
        'exempt-namespaces = "ociwrap*"\n',
        'rule = [{ name = "a", refuse = "no" }]\n',
    ],
)
def test_nothing_that_only_refuses_keeps_a_limit_from_being_tried(plan_of, text):
    assert "force.rlimits" in plan_of(text + LIMIT).pods[0].edits


@pytest.mark.parametrize("lack", ['force.mounts = "/no/source:/a"', 'devices.add = "/dev/absent"'])
def test_what_the_node_lacks_is_a_failure_only_at_the_top_level(plan_of, lack):
    assert "every pod is refused" in plan_of(lack).failure
    for text in (rule("a", lack), rule("a", f'unless.namespace = "here"\n{lack}', "")):
        plan = plan_of(text)
        assert plan.failure is None and 'the rule "a" is not tried' in plan.passed_over[0]


def test_unlike_rules_come_first(plan_of):
    rules = [rule(name, f"force.env.A = '{name}'", f"namespace = '{name}'") for name in "abc"]
    pods = plan_of("".join(rules) + rule("d", LIMIT)).pods
    assert [pod.label[-2] for pod in pods[1:]] == list("adbc")


def test_rules_that_there_is_no_time_for_are_counted(plan_of):
    plan = plan_of(rule("a", LIMIT) + rule("b", LIMIT), deadline=0)
    assert (len(plan.pods), plan.unreached) == (1, 2)


@pytest.mark.parametrize("name", ["policy-1.toml", "policy-1-full.toml"])
def test_a_temporary_policy_loads_whatever_the_rules_hold(tmp_path, name):
    loaded = load_policy(str(DATA / "stored" / name))
    pods = plan_pods(load_policy("default").compile(), Machine("/"), "/trial", math.inf).pods
    pods[0].rules = [one.name for one in loaded.rules]
    (path := tmp_path / "temporary.toml").write_text(temporary_policy(loaded, pods))
    again = load_policy(str(path)).compile()["rules"][: len(loaded.rules)]
    assert [one["values"] for one in again] == [one["values"] for one in loaded.compile()["rules"]]
