"""The gates on capabilities, seccomp, AppArmor, SELinux and escalation, and a rule that refuses."""

import pytest

from ociwrap.base.errors import Failure
from tests.support import specs
from tests.support.findings import everything, ids, where

STOCK = "cri-containerd.apparmor.d"
CLOSED = """
    [gates]
    only-capabilities = ["NET_BIND_SERVICE"]
    unconfined-seccomp = false
    unconfined-apparmor = false
    privilege-escalation = false
    allow-apparmor-profiles = ["site-*"]
    allow-selinux-types = ["container_t"]
"""


def confined(**process):
    spec = specs.pod("restricted-container")
    spec["process"] |= {"apparmorProfile": "site-web", **process}
    return spec


def test_a_confined_container_passes_and_a_plain_one_passes_only_by_default(judge):
    assert everything(judge(confined(), CLOSED, apparmor=[])) == []
    assert everything(judge(specs.pod(), apparmor=[])) == []
    assert where(judge(specs.pod(), CLOSED, apparmor=[]).found.violations) == [
        ("gates.capability", "process.capabilities"),
        ("gates.privilege-escalation", "process.noNewPrivileges"),
        ("gates.unconfined-seccomp", "linux.seccomp"),
        ("gates.unconfined-apparmor", "process.apparmorProfile"),
    ]


def test_a_sandbox_is_the_engines_own(judge):
    assert everything(judge(specs.pod("plain-sandbox"), CLOSED, apparmor=[])) == []


@pytest.mark.parametrize("kind", ["bounding", "effective", "inheritable", "permitted", "ambient"])
@pytest.mark.parametrize("entry", ["CAP_BPF", "cap_bpf", "39"])
def test_a_capability_in_any_set_and_spelling(judge, kind, entry):
    spec = specs.with_user_namespace(confined(capabilities={kind: [entry]}))
    [violation] = judge(spec, CLOSED).found.violations
    assert str(violation.remedy) == 'gates.only-capabilities = ["BPF"]'


def test_an_unknown_capability_is_named_and_no_remedy_opens_the_list(judge):
    spec = confined(capabilities={"bounding": ["CAP_CAP_CHOWN"]})
    [violation] = judge(spec, CLOSED).found.violations
    assert violation.message.startswith("has CAP_CAP_CHOWN, ") and not violation.remedy


def test_absent_capabilities_are_pinned_even_with_the_privilege_gate_open(judge):
    decision = judge(confined(capabilities=None), CLOSED + "privileged = true")
    assert everything(decision) == ["capabilities.unset"]


def test_what_the_policy_itself_confines_passes(judge, tmp_path):
    (tmp_path / "profile.json").write_text('{"defaultAction": "SCMP_ACT_LOG"}')
    defaults = f"""
        [defaults]
        drop-capabilities = "ALL"
        no-new-privileges = true
        seccomp = "{tmp_path}/profile.json"
        apparmor = "own"
    """
    assert judge(specs.pod(), CLOSED + defaults, apparmor=["own"]).found.violations == []


@pytest.mark.parametrize(
    "name",
    ["unconfined", " unconfined\n", "&unconfined", ":a://unconfined", "unconfined//&unconfined"],
)
def test_unconfined_by_name(judge, name):
    assert everything(judge(confined(apparmorProfile=name), CLOSED)) == [
        "gates.unconfined-apparmor"
    ]


def test_a_host_without_apparmor_has_no_profile_to_ask_for(judge):
    assert everything(judge(confined(apparmorProfile=None), CLOSED)) == []


def test_a_profile_that_is_not_listed(judge):
    assert everything(judge(confined(apparmorProfile=STOCK), CLOSED)) == ["gates.apparmor-profile"]


@pytest.mark.parametrize(
    ("label", "needed"),
    [
        ("system_u:system_r:container_t:s0:c1,c2", None),
        ("", None),
        ("system_u:system_r:spc_t:s0", "spc_t"),
        ("staff_u:system_r:container_t:s0", "staff_u:system_r:container_t"),
        ("system_u:sysadm_r:container_t", "system_u:sysadm_r:container_t"),
    ],
)
def test_selinux_labels(judge, label, needed):
    violations = judge(confined(selinuxLabel=label), CLOSED).found.violations
    assert [found.remedy.value for found in violations] == ([[needed]] if needed else [])


def test_proc_in_a_user_namespace_has_a_gate_of_its_own(judge):
    spec = specs.with_user_namespace(specs.pod())
    del spec["linux"]["maskedPaths"]
    assert everything(judge(spec, "gates.unmasked-proc = false")) == []
    closed = "gates.unmasked-proc-in-user-namespace = false"
    assert everything(judge(spec, closed)) == ["gates.unmasked-proc"]


REGISTRY = """
    [[rule]]
    name = "registry"
    unless.image = "registry.example/*"
    refuse = '''use an image from
        registry.example'''
"""


@pytest.mark.parametrize(
    ("spec", "is_refused"),
    [
        (specs.pod(image="registry.example/web:1"), False),
        (specs.pod("plain-sandbox"), False),
        (specs.pod(image="registry.example.org/web:1"), True),
        (specs.pod(image="nginx"), True),
        (specs.plain(), True),
    ],
)
def test_a_rule_refuses_images_from_elsewhere(judge, spec, is_refused):
    found = [(one.rule_id, one.message) for one in judge(spec, REGISTRY).found.violations]
    assert found == [("rule.refuse", "use an image from registry.example")] * is_refused


def test_a_later_rule_for_one_container_lifts_a_refusal_for_its_sandbox_too(judge):
    closed = '[[rule]]\nname = "a"\nmatch.namespace = "team-a"\nrefuse = "closed"\n'
    lifted = closed + '[[rule]]\nname = "b"\nmatch.container = "main"\nreset = "refuse"'
    pod = specs.pod("plain-sandbox"), specs.pod(), specs.pod(container="other")
    assert [ids(judge(spec, closed).found.violations) for spec in pod] == [["rule.refuse"]] * 3
    assert [ids(judge(spec, lifted).found.violations) for spec in pod] == [[], [], ["rule.refuse"]]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('refuse = "no"', "refuse belongs in a "),
        ('[[rule]]\nname = "a"\n[rule.gates]\nrefuse = "no"', "refuse belongs in a "),
        ('[[rule]]\nname = "a"\nrefuse = false', "must be the reason"),
        ('[[rule]]\nname = "a"\nrefuse = " "', "is empty"),
        ('force.unset-env = "A=1"', "cannot be a name"),
        ('force.apparmor = "localhost/a"', "is how a pod asks"),
        ('gates.allow-apparmor-profiles = "runtime/default"', "is how a pod asks"),
        ('gates.allow-selinux-types = "system_u:system_r:spc_t:s0"', "must be a type"),
        ('force.remove-mounts = "/"', "names the container's root"),
    ],
)
def test_faulty_policies(load, text, fault):
    with pytest.raises(Failure, match=fault):
        load(text)


@pytest.mark.parametrize(("condition", "warnings"), [("image", 0), ("container", 1)])
def test_only_the_choice_of_image_is_no_escape_from_a_refusal(wrapper, condition, warnings):
    wrapper.set_policy(REGISTRY.replace("unless.image", f"unless.{condition}"))
    assert wrapper("policy", "check").stdout.count("[policy.author-controlled]") == warnings
