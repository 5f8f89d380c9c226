"""Every remedy and suggestion, pasted as printed, admits what was refused and nothing like it."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ociwrap.base.errors import Failure
from ociwrap.cli.terminal import paint
from ociwrap.state.audit import log_decision
from ociwrap.state.audit_reading import read_log
from ociwrap.state.audit_suggestion import rule_lines, suggest
from tests.support import specs
from tests.support.effort import examples
from tests.support.findings import everything, with_root_uncommented

pytestmark = pytest.mark.slow

ODD = "ab*?[]!-,'\"\\#= \t\n\x1b\x7f\xa0\xe9\u200d\u2028\U0001f600"
NAMES = st.text(ODD, min_size=1, max_size=6)
CLOSED = """
    [gates]
    allow-ro-binds = []
    allow-hooks = []
    allow-net-devices = []
    allow-sysctls = ["net.ipv4.*"]
    allow-mount-types = ["bind", "cgroup", "devpts", "mqueue", "proc", "sysfs", "tmpfs"]
    allow-rw-binds = ["/sys"]
"""
# Each puts a name into a spec, in a place that one list judges.
USES = {
    "rw-bind": lambda spec, name: specs.with_bind(spec, f"/srv/{name}", "/m"),
    "ro-bind": lambda spec, name: specs.with_bind(spec, f"/srv/{name}/a", "/m", "rbind", "ro"),
    "sysfs": lambda spec, name: specs.with_bind(spec, f"/sys/devices/a/{name}", "/m"),
    "hook": lambda spec, name: spec.update(hooks={"poststop": [{"path": f"/opt/{name}"}]}),
    "type": lambda spec, name: spec["mounts"].append({"destination": "/m", "type": name}),
    "interface": lambda spec, name: spec["linux"].update(netDevices={name: {}}),
    "sysctl": lambda spec, name: spec["linux"].update(sysctl={f"net.{name}": "1"}),
    "annotation": lambda spec, name: spec["annotations"].update({f"run.oci.{name}": "1"}),
}


def using(use, name, **facts):
    USES[use](spec := specs.pod(**facts), name)
    return spec


def lookalikes(name):
    """What a pattern would match too, if the name were taken for one, or trimmed or split."""
    swapped = (name[:at] + other + name[at + 1 :] for at in range(len(name)) for other in ("a", ""))
    return {*swapped, name + "a", name.strip(), name.strip("[]"), *name.split(",")} - {name, ""}


@pytest.fixture
def suggestion_for(judge, tmp_path):
    def suggestion_for(spec, policy):
        (log := tmp_path / "audit.jsonl").unlink(missing_ok=True)
        assert (
            log_decision("create", "c1", judge(spec, f'audit.file = "{log}"\n{policy}'), None) == ""
        )
        return "\n".join(rule_lines(suggest(read_log(str(log), False, pytest.fail), set())))

    return suggestion_for


@pytest.mark.parametrize("use", USES)
@examples(12)
@given(name=NAMES)
@example(name="v*")
@example(name="run[1]")
@example(name="a,b")
@example(name="\U0001f600 ")
def test_advice_about_a_name(judge, suggestion_for, use, name):
    spec = using(use, name)
    [violation] = judge(spec, CLOSED).found.violations
    remedy = f'[[rule]]\nname = "r"\n{paint(str(violation.remedy))}'
    for advice in (remedy, with_root_uncommented(suggestion_for(spec, CLOSED))):
        assert everything(judge(spec, CLOSED + advice)) == []
        for other in sorted(lookalikes(name))[:4]:
            assert judge(using(use, other), CLOSED + advice).found.violations


@examples(25)
@given(namespace=NAMES, container=NAMES)
def test_a_suggested_rule_is_for_one_container(judge, suggestion_for, namespace, container):
    def spec(namespace=namespace, container=container):
        return using("rw-bind", "a", namespace=namespace, container=container)

    def is_refused(spec):
        return "binds the host's /srv/a writable" in [
            f.message for f in judge(spec, policy).found.violations
        ]

    policy = CLOSED + suggestion_for(spec(), CLOSED)
    assert not is_refused(spec())
    assert all(is_refused(spec(namespace=other)) for other in sorted(lookalikes(namespace))[:4])
    assert all(is_refused(spec(container=other)) for other in sorted(lookalikes(container))[:4])


@examples(25)
@given(
    kind=st.sampled_from("cb"),
    major=st.sampled_from([0, 62, 4095]),
    minor=st.sampled_from([0, 7, (1 << 20) - 1]),
    access=st.sampled_from(["r", "w", "rw", "m", "rwm"]),
)
def test_advice_about_a_device_gives_only_its_access(
    judge, suggestion_for, kind, major, minor, access
):
    def spec(minor=minor, access=access):
        made = specs.with_device(specs.plain(), "/dev/x", kind, major, minor)
        specs.rules(made)[-1]["access"] = access
        return made

    remedies = {str(edit.remedy) for edit in judge(spec()).found.edits}
    rules = "".join(f"[[rule]]\nname = {json.dumps(line)}\n{line}\n" for line in remedies)
    for advice in (rules, with_root_uncommented(suggestion_for(spec(), ""))):
        assert everything(judge(spec(), advice)) == []
        assert judge(spec(minor=minor ^ 1), advice).found.edits
        assert bool(judge(spec(access="rw"), advice).found.edits) == (access not in ("rw", "rwm"))


@examples(25)
@given(
    memory=st.integers(65 << 20, (1 << 63) - 2),
    quota=st.integers(100_001, 1 << 44),
    pids=st.integers(10, 1 << 23),
)
def test_advice_about_a_ceiling_loads_and_admits(judge, suggestion_for, memory, quota, pids):
    policy = 'ceilings = { memory = "64m", cpus = 1, pids = 9, on-violation = "refuse" }\n'
    limits = {"memory": {"limit": memory}, "cpu": {"quota": quota}, "pids": {"limit": pids}}
    spec = specs.with_resources(specs.pod(), **limits)
    advice = policy + suggestion_for(spec, policy)
    assert everything(judge(spec, advice)) == []
    limits["memory"]["limit"] += 1
    assert everything(judge(spec, advice)) == ["ceilings.memory"]


def test_a_name_that_a_policy_cannot_hold_gets_no_advice(judge, suggestion_for, tmp_path):
    (tmp_path / "caf\udce9").mkdir()
    (tmp_path / "link").symlink_to("caf\udce9")
    spec = specs.with_bind(specs.pod(), tmp_path / "link", "/m")
    assert [violation.remedy for violation in judge(spec, CLOSED).found.violations] == [None]
    assert "# No rule would admit gates.bind for team-a/main." in suggestion_for(spec, CLOSED)


@pytest.mark.parametrize(
    ("source", "options", "is_root"),
    [
        ("/etc/cron.d", (), True),
        ("/etc/ssl", ("rbind", "ro"), False),
        ("/run", ("rbind", "ro"), True),
        ("/run/containerd/containerd.sock", ("rbind", "ro"), True),
        ("/var", (), True),
        ("/var/log", (), True),
        ("/var/log/shop", (), False),
    ],
)
def test_a_bind_that_amounts_to_root_is_left_to_the_operator(
    judge, suggestion_for, source, options, is_root
):
    spec = specs.with_bind(
        specs.with_bind(specs.pod(), "/srv/a", "/a", *options), source, "/m", *options
    )
    text = suggestion_for(spec, CLOSED)
    assert everything(judge(spec, CLOSED + text)) == ["gates.bind"] * is_root
    assert everything(judge(spec, CLOSED + with_root_uncommented(text))) == []


def test_a_read_only_bind_of_a_device_is_given_only_reading(judge):
    [edit] = judge(specs.with_bind(specs.pod(), "/dev/kvm", "/m", "rbind", "ro")).found.edits
    assert str(edit.remedy) == 'devices.allow-bind = ["c 10:232 r"]'


def test_what_was_only_masked_is_not_suggested(suggestion_for, load):
    spec = specs.with_bind(specs.pod(), "/", "/host", "rbind", "ro")
    assert load(suggestion_for(spec, 'gates.allow-system-binds = "/:ro"'))["rules"] == []


def test_a_remedy_that_is_pasted_below_a_table_says_where_it_goes(load):
    with pytest.raises(Failure, match="gates does not belong in this table; move it above"):
        load("[devices]\ngates.host-pid = true")
