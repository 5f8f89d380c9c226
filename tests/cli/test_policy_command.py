"""`policy show` and `policy check`."""

import re

import pytest

from ociwrap.policy.loader import load_policy
from ociwrap.policy.names import BUILT_INS
from tests.support import specs

AWKWARD = r"""
extends = "nvidia"
force.env = { "a b" = "quote \" slash \\ bell \u0007 \u00e9", N = 1.50 }
[[rule]]
name = "odd \"name\""
match.annotations."a.example/b" = "x,y"
reset = "force.env"
devices.allow = ["/dev/a", "/dev/b"]
"""


@pytest.mark.parametrize(
    "text",
    [
        *(f'extends = "{name}"' for name in BUILT_INS),
        (specs.DATA / "stored" / "policy-1.toml").read_text(),
        (specs.DATA / "stored" / "policy-1-full.toml").read_text(),
        AWKWARD,
    ],
    ids=[*BUILT_INS, "some keys", "the other keys", "awkward"],
)
def test_what_show_prints_loads_to_the_same_policy(wrapper, load, text):
    wrapper.policy.write_text(text)
    original = load_policy(str(wrapper.policy)).compile()
    shown = load(wrapper("policy", "show").stdout)
    assert (shown["settings"], shown["rules"]) == (original["settings"], original["rules"])


def test_show_says_where_each_value_came_from(wrapper):
    wrapper.policy.write_text('extends = "knative"\nexempt-namespaces = [\n  "ops",\n]')
    shown = wrapper("policy", "show").stdout
    assert re.search(r'"kube-system", +# built-in default:\d+\n', shown)
    assert re.search(rf'"ops", +# {re.escape(str(wrapper.policy))}:3\n', shown)
    assert re.search(r'on-violation = "refuse" +# built-in knative:\d+\n', shown)


def test_check_lists_every_fault(wrapper):
    wrapper.policy.write_text("mood = 1\n[gates]\nhost-pid = 3")
    result = wrapper("policy", "check", "policy.toml")
    assert result.returncode == 1
    assert [line.split(": ")[1] for line in result.stdout.splitlines()] == [
        f"{wrapper.policy}:1",
        f"{wrapper.policy}:3",
    ]


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ('match.image = "a"\ngates.privileged = true', "grants gates.privileged on matches"),
        ('match = { pod = "a", namespace = "*" }\nmode = "off"', "grants mode on matches"),
        ('unless.pod = "a"\nreset = "force.env"', "grants an empty force.env"),
        ('match.pod = "a"\nforce.resources.memory = 0', "grants force.resources.memory"),
        ('match.pod = "a"\nreset = "defaults.seccomp"', "grants an empty defaults.seccomp"),
        ('match.pod = "a"\nceilings.memory = "1g"\ngates.min-uid = 9', None),
        ('match = { image = "a", namespace = "b" }\ngates.allow-sysctls = "*"', "also holds for"),
        ("match.namespace = []", "never matches"),
        ('match = { image = "a", namespace = "b" }\ngates.privileged = true', None),
        ('match.image = "a"\ngates.privileged = false\ndefaults.env.A = 1', None),
    ],
)
def test_check_warns_of_a_grant_that_an_author_can_claim(wrapper, body, warning):
    wrapper.set_policy(f'[[rule]]\nname = "r"\n{body}')
    result = wrapper("policy", "check")
    assert result.returncode == 0
    assert (
        f'policy.toml:2: rule "r" {warning}' if warning else "1 rule, 0 warnings"
    ) in result.stdout


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (
            'ceilings.cpus = 1\n[[rule]]\nname = "r"\nmatch.pod = "a"\nceilings.cpus = 2',
            "grants ceilings.cpus",
        ),
        (
            "ceilings.cpus = 1\ndefaults.resources.cpus = 2",
            "defaults.resources.cpus is above ceilings.cpus",
        ),
        (
            'force.rlimits.nofile = "unlimited"',
            "force.rlimits: the kernel allows no more than fs.nr_open",
        ),
        ('gates.allow-ro-binds = "/proc/self/root/usr"', 'never matches, since it leads to "/usr"'),
    ],
)
def test_check_warns_of_values_that_cannot_work(wrapper, text, warning):
    wrapper.set_policy(text)
    assert warning in wrapper("policy", "check").stdout
