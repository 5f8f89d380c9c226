"""`match.namespace-labels` and `unless.namespace-labels`, with labels that are known or not."""

import pytest

from ociwrap.oci.subject import as_containerd_says, identify
from ociwrap.policy.loader import BrokenPolicy
from ociwrap.policy.select import needs_namespace_labels, select
from tests.support import specs
from tests.support.findings import ids

GOLD = 'namespace-labels = { "a.example/tier" = "gol*" }'
BY_NAME = 'namespace-labels = { "kubernetes.io/metadata.name" = "sh*" }'


def rule(body, name="r"):
    return f'[[rule]]\nname = "{name}"\n{body}\n'


def subject(labels, namespace="shop", role="container"):
    claim = {"namespace": namespace, "pod": "web", "container": "main", "role": role}
    found = identify(as_containerd_says(claim) | {"a.example/tier": "gold"})
    found.namespace_labels = labels
    return found


def outcome(selection):
    return "open" if selection.open_rules else "holds" if selection.matched_rules else "not"


@pytest.mark.parametrize(
    ("conditions", "if_gold", "if_none", "if_unknown"),
    [
        (f"match.{GOLD}", "holds", "not", "open"),
        (f"unless.{GOLD}", "not", "holds", "open"),
        ('match.namespace-labels = { "a.example/tier" = ["", "tin"] }', "not", "not", "open"),
        ('match.namespace-labels = { "a.example/tier" = "*", team = "*" }', "not", "not", "open"),
        (f'match.{GOLD}\nmatch.namespace = "other"', "not", "not", "not"),
        (f'match.{GOLD}\nunless.pod = "web"', "not", "not", "not"),
        (f'unless.{GOLD}\nunless.pod = "other"', "holds", "holds", "holds"),
        (f'unless.{GOLD}\nunless.pod = "web"', "not", "holds", "open"),
        (f"match.{BY_NAME}", "holds", "holds", "holds"),
        (f"unless.{BY_NAME}", "not", "not", "not"),
    ],
)
def test_conditions(load, conditions, if_gold, if_none, if_unknown):
    policy = load(rule(conditions))
    found = [
        outcome(select(policy, subject(one))) for one in ({"a.example/tier": "gold"}, {}, None)
    ]
    assert found == [if_gold, if_none, if_unknown]


def test_a_rule_for_some_containers_is_open_for_their_sandbox(load):
    for key in ("match", "unless"):
        policy = load(rule(f'{key}.{GOLD}\n{key}.container = "other"'))
        assert outcome(select(policy, subject(None, role="sandbox"))) == "open"


def test_a_container_outside_kubernetes_has_no_labels(load):
    assert outcome(select(load(rule(f"match.{GOLD}")), identify({}))) == "not"
    assert outcome(select(load(rule(f"unless.{GOLD}")), identify({}))) == "holds"


@pytest.mark.parametrize(
    ("top", "in_rule", "later", "namespace", "mode"),
    [
        ("audit", "enforce", None, "shop", "enforce"),
        ("off", "enforce", None, "shop", "enforce"),
        ("enforce", "off", None, "shop", "enforce"),
        ("audit", "off", None, "shop", "audit"),
        ("audit", "enforce", "audit", "shop", "audit"),
        ("enforce", "enforce", None, "kube-system", "audit"),
    ],
)
def test_unknown_labels_give_the_strictest_mode_that_any_could(
    load, top, in_rule, later, namespace, mode
):
    text = f'mode = "{top}"\n' + rule(f'match.{GOLD}\nmode = "{in_rule}"')
    text += rule(f'mode = "{later}"', "later") if later else ""
    assert select(load(text), subject(None, namespace)).settings["mode"] == mode


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        (rule(f"match.{GOLD}"), True),
        (rule(f"unless.{GOLD}"), True),
        (rule(f"match.{BY_NAME}"), False),
        (rule('match.annotations = { team = "a" }'), False),
        ("kubernetes = false\n" + rule(f"match.{GOLD}"), False),
    ],
)
def test_which_policies_need_labels(load, text, needs):
    assert needs_namespace_labels(load(text)) is needs


@pytest.mark.parametrize(
    ("written", "fault"),
    [
        ('"team=a"', "match.namespace-labels must be a table"),
        ("{}", "match.namespace-labels must be a table"),
        ('{ "team*" = "a" }', '"team*" is no label\'s key'),
        ('{ "Example.com/team" = "a" }', "is no label's key"),
        ('{ team = "a,b" }', "has a comma"),
        ('{ team = "a b" }', "is no label's value"),
        ('{ team = "a/*" }', "matches no label's value"),
        ('{ team = [["a"]] }', "must be a string"),
    ],
)
def test_what_no_namespace_could_have_is_a_fault(load, written, fault):
    with pytest.raises(BrokenPolicy) as broken:
        load(rule(f"match.namespace-labels = {written}"))
    assert "policy.toml:3: " in str(broken.value)
    assert fault in str(broken.value)


def test_a_pod_that_starts_without_labels_still_gets_its_gpu(judge, driver, rootfs):
    spec = specs.with_gpu_marker(specs.pod(namespace="kube-system"), "0")
    case = judge(spec, f"{driver.policy}\n" + rule(f"match.{GOLD}"))
    assert ids(case.found.warnings) == ["namespace.unknown"]
    assert "nvidia.gpu" in ids(case.found.edits)
