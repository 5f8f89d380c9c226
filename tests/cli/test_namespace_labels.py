"""Where `spec --check` and `policy test` get a namespace's labels, and what they do with none."""

import json

import pytest

from ociwrap.oci.subject import as_containerd_says, identify
from ociwrap.policy.loader import load_policy
from ociwrap.policy.select import select
from tests.support import specs
from tests.support.manifests import pod, pod_text
from tests.support.programs import PROJECT

DEBUG = pod_text(hostPID=True)
OPEN = "only the cluster shows the labels of the namespace default"


def rule(name, body, key="match"):
    return f'[[rule]]\nname = "{name}"\n{key}.namespace-labels = {{ tier = "{name}" }}\n{body}\n'


def namespace(name="default", **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


OPS = json.dumps(namespace(tier="ops"))


@pytest.fixture
def check(wrapper):
    """Gives the exit status, and all that was said."""
    wrapper.set_policy(rule("ops", "gates.host-pid = true"))

    def check(*arguments, text=DEBUG):
        result = wrapper("spec", "--check", "--verbose", *(arguments or ["-"]), input=text)
        return result.returncode, result.stdout + result.stderr

    return check


@pytest.mark.parametrize(
    ("documents", "flags", "status", "is_open"),
    [
        ([OPS, DEBUG], [], 0, False),
        ([DEBUG, OPS], [], 0, False),
        ([DEBUG, json.dumps({"kind": "List", "items": [namespace(tier="ops")]})], [], 0, False),
        ([DEBUG, json.dumps(namespace())], [], 1, False),
        ([DEBUG, json.dumps(namespace())], ["tier=ops"], 1, False),
        ([DEBUG, json.dumps(namespace("other", tier="ops"))], ["tier=web"], 1, False),
        ([DEBUG], ["a.example/b=", "tier=ops"], 0, False),
        ([DEBUG], [""], 1, False),
        ([DEBUG], [], 0, True),
        ([OPS, DEBUG, json.dumps(namespace(tier="web")), OPS], [], 0, True),
        ([DEBUG, OPS.replace('"v1"', '"a.example/v1"')], [], 0, True),
    ],
)
def test_where_the_labels_come_from(check, documents, flags, status, is_open):
    flags = [f"--namespace-label={flag}" for flag in flags]
    found, said = check("-", *flags, text="\n---\n".join(documents))
    assert (found, said.count(OPEN)) == (status, int(is_open)), said


def test_the_object_may_be_in_any_input(check, wrapper):
    (folder := wrapper.directory / "deploy").mkdir()
    (folder / "a.yaml").write_text(DEBUG)
    status, said = check("deploy", "-", text=OPS)
    assert (status, OPEN in said) == (0, False)
    (folder / "z.yaml").write_text(json.dumps(namespace(tier="web")))
    assert check("-", "deploy")[1].count("REFUSED") == 2


@pytest.mark.parametrize(
    ("value", "cause"),
    [(True, "must be a string"), ("${TIER}", 'is faulty: "${TIER}" is no label')],
)
def test_a_label_that_the_cluster_would_turn_down_is_an_error(check, value, cause):
    status, said = check(text=f"{DEBUG}\n---\n{json.dumps(namespace(tier=value))}")
    assert status == 2 and f":3: metadata.labels[tier] {cause}" in said


@pytest.mark.parametrize("flag", ["tier", "tier=a b", "a b=c", "=c"])
def test_a_bad_flag(check, flag):
    status, said = check("-", "--namespace-label", flag)
    assert status == 2 and "--namespace-label" in said


@pytest.mark.parametrize(
    ("policy", "status", "assumed"),
    [
        (rule("a", "gates.min-uid = 1"), 1, []),
        (rule("a", "gates.host-pid = true"), 1, ["a"]),
        ("gates.host-pid = true\ngates.privileged = true\n" + rule("a", 'refuse = "no"', "unless"),
         0, []),
        (rule("a", 'mode = "off"'), 0, ["a"]),
        (rule("a", "gates.host-pid = true") + rule("b", 'refuse = "no"')
         + rule("c", "gates.privileged = true"), 0, ["a", "c"]),
    ],
)  # fmt: skip
def test_with_no_labels_only_what_all_would_refuse_is_refused(
    check, wrapper, policy, status, assumed
):
    wrapper.set_policy(policy)
    main = {"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}
    found, said = check("-", "--format=json", text=pod_text(main, hostPID=True))
    container = json.loads(said.splitlines()[-1])
    assert (found, container["matched_rules"], said.count(OPEN)) == (status, assumed, 1)


def test_no_suggestion_is_taken_for_whole_while_labels_are_open(check):
    assert f"more rules may be needed: {OPEN}" in check("-", "--suggest")[1]
    said = check("-", "--suggest", "--namespace-label=")[1]
    assert "gates.host-pid = true" in said and OPEN not in said


def test_a_bundle_is_judged_by_given_labels_or_not_at_all(check, wrapper):
    wrapper.set_spec(specs.pod("hostpid-sandbox"))
    assert check(wrapper.bundle, "--namespace-label=tier=ops")[0] == 0
    assert check(wrapper.bundle, "--namespace-label=tier=web")[0] == 1
    assert check(wrapper.bundle, "-", text=json.dumps(namespace("team-a", tier="ops")))[0] == 0
    status, said = check(wrapper.bundle)
    assert status == 2 and "give them with --namespace-label" in said
    wrapper.set_spec(specs.pod("hostpid-sandbox", "kube-system"))
    assert check(wrapper.bundle)[0] == 0


def test_cases(check, wrapper):
    (wrapper.directory / "debug.yaml").write_text(DEBUG)
    (wrapper.directory / "both.yaml").write_text(json.dumps([pod(hostPID=True), json.loads(OPS)]))

    def run(*cases):
        text = "".join(f'[[case]]\nname = "c"\n{body}\n' for body in cases)
        (wrapper.directory / "cases.toml").write_text(f'policy = "policy.toml"\n{text}')
        result = wrapper("policy", "test", "cases.toml")
        return result.returncode, result.stdout

    judged, debug = 'not-rules = "manifest.not-judged"\nverdict = "admit"', 'input = "debug.yaml"'
    status, said = run(
        f'{debug}\n{judged}\nnamespace-labels = {{ tier = "ops", a.b = true }}',
        f'{debug}\nverdict = "refuse"\nnamespace-labels = {{}}',
        f'input = "both.yaml"\n{judged}',
    )
    assert status == 0, said
    assert run(f"{debug}\n{judged}")[0] == 1
    status, said = run(f'{debug}\n{judged}\nnamespace-labels = {{ tier = "o*" }}')
    assert status == 2 and 'cases.toml:7: namespace-labels "o*" is no label\'s value' in said


@pytest.mark.parametrize(
    ("level", "built_in", "mode"),
    [
        ("restricted", "pss-restricted", "enforce"),
        ("baseline", "pss-baseline", "enforce"),
        ("privileged", "pss-baseline", "audit"),
        ("Baseline", "pss-restricted", "enforce"),
        (None, "pss-restricted", "enforce"),
    ],
)
@pytest.mark.parametrize("role", ["sandbox", "container"])
def test_the_example_gives_each_level_its_built_in(level, built_in, mode, role):
    def settings(policy):
        subject = identify(as_containerd_says({"namespace": "shop", "role": role}))
        subject.namespace_labels = {"pod-security.kubernetes.io/enforce": level} if level else {}
        return select(load_policy(policy).compile(), subject).settings

    example = settings(str(PROJECT / "examples/pod-security-levels.toml"))
    assert example == settings(built_in) | {"mode": mode}
