"""The handler `untrusted`, which a pod can choose with an annotation, goes with the default."""

import json

import pytest

from integration.lab.containerd_configs import DIRECTORY, in_and_out
from integration.lab.node import CONFIG, V2, default, handler

RUNC = "version = 2\n" + default(V2, "runc") + handler(V2)
PLAIN = RUNC + handler(V2, "untrusted", "runc")
BYPASS = "gets the handler untrusted with no RuntimeClass, and is not judged; "


def program_of_untrusted(node):
    return node.options("untrusted")[0].rpartition("/")[2]


def node_call(node, name="ociwrap", options=None, **change):
    options = {"handler": name, "prefix": str(node.program.parents[1]), **(options or {})}
    request = json.dumps({"errand": "engine", "options": options, **change})
    return json.loads(node.lab.output(node.program, "agent", "--errand", request))


@pytest.mark.parametrize(
    ("node", "flag"),
    [
        ("2", "--default"),
        ("1.7", "--replace"),
        pytest.param("2", "--replace", marks=pytest.mark.release),
        pytest.param("1.7", "--default", marks=pytest.mark.release),
    ],
    indirect=["node"],
)
def test_it_gets_the_policy_and_the_annotations_of_the_default(node, flag):
    node.write(CONFIG, PLAIN)
    for report in in_and_out(node, flag, "--policy=knative", "--pod-annotations=b/*"):
        assert program_of_untrusted(node) == "ociwrap-knative"
        assert node.section()["runtimes"]["untrusted"]["pod_annotations"] == ["b/*"]
        assert "untrusted is taken over along with" in report["notes"][-1]


def test_it_follows_the_default_from_handler_to_handler(node):
    node.write(CONFIG, PLAIN)
    before = node.section()
    for command, program in (
        ("install --policy=passthrough", "runc"),
        ("install --replace", "ociwrap"),
        ("install --default --policy=knative", "ociwrap-knative"),
        ("uninstall --handler=ociwrap-passthrough", "ociwrap-knative"),
        ("uninstall --handler=ociwrap-knative", "ociwrap"),
        ("uninstall --handler=runc", "runc"),
    ):
        node.change(*command.split())
        assert program_of_untrusted(node) == program, command
    assert node.section() == before


@pytest.mark.parametrize("is_first", [True, False])
def test_one_with_a_policy_of_its_own_stays(node, is_first):
    node.write(CONFIG, PLAIN)
    if not is_first:
        node.change("install", "--default")
    node.change("install", "--replace", "--handler=untrusted", "--policy=knative")
    node.change("install", "--default")
    node.change("uninstall", "--handler=ociwrap")
    assert program_of_untrusted(node) == "ociwrap-knative"
    node.change("uninstall")
    assert node.files(DIRECTORY) == {CONFIG: PLAIN.encode()}


_OLD_TABLE = handler(V2).replace("runtimes.runc", "untrusted_workload_runtime")
_KATA = handler(V2, "untrusted").replace("runc.v2", "kata.v2")


@pytest.mark.parametrize(
    ("node", "text", "remedy"),
    [
        ("2", handler(V2, "untrusted", "/bin/runsc"), "a --policy whose runtime is /bin/runsc"),
        pytest.param("2", _KATA, f"{BYPASS}refuse that annotation", marks=pytest.mark.release),
        ("1.7", _OLD_TABLE, "move the table untrusted_workload_runtime to runtimes.untrusted"),
    ],
    ids=["another program", "another shim", "old table"],
    indirect=["node"],
)
def test_one_that_must_stay_is_warned_of(node, text, remedy):
    node.write(CONFIG, RUNC + text)
    before = node.section()["runtimes"].get("untrusted")
    for report in in_and_out(node, "--default"):
        assert node.section()["runtimes"].get("untrusted") == before
        for said in (report["notes"][-1], node.faults("bypass"), node_call(node)["cautions"][0]):
            assert BYPASS in said and remedy in said


def test_another_runtime_is_taken_over_if_the_policy_runs_that_too(node):
    node.write(CONFIG, RUNC + handler(V2, "untrusted", "/bin/true"))
    (node.lab.etc / "policy.toml").write_text('runtime = "/bin/true"')
    node.change("install", "--default")
    assert program_of_untrusted(node) == "ociwrap"


@pytest.mark.parametrize(
    "node", ["2", pytest.param("1.7", marks=pytest.mark.release)], indirect=True
)
def test_the_remedy_of_doctor_closes_what_the_last_release_left_open(node, released):
    node.write(CONFIG, PLAIN)
    node.change("install", "--default", program=released)
    command = node.faults("bypass").partition(BYPASS)[2].split("'")[1]
    node.lab.output(node.program, *command.split()[1:])
    assert program_of_untrusted(node) == "ociwrap" and BYPASS not in node.faults("bypass")
    node.change("uninstall", program=released)  # which must still read the note
    assert node.files(DIRECTORY) == {CONFIG: PLAIN.encode()}


def test_it_comes_back_with_a_drop_in_that_lost_its_import(node):
    node.write(CONFIG, PLAIN)
    node.change("install", "--default")
    node.write(CONFIG, PLAIN)
    assert "no longer imported" not in str(node.change("install", "--default")["notes"])
    assert node.options()[0] == node.options("untrusted")[0] == str(node.program)


def test_through_the_node_call_of_the_agent(node, released):
    node.write(CONFIG, PLAIN)
    (node.lab.etc / "policy.toml").write_text("")
    node.change("install", "--default", program=released)
    facts = node_call(node, options={"default": True}, adds=True)
    assert facts["has_changed"] and facts["cautions"] == []
    assert facts["untrusted"]["program"] == str(node.program)
    # An agent for `untrusted` that is being uninstalled would otherwise fight this one.
    assert not node_call(node, "untrusted", removes=True)["has_changed"]

    facts = node_call(node, removes=True, adds=True)  # it gives the default up
    assert "untrusted" not in facts and program_of_untrusted(node) == "runc"
    node_call(node, options={"default": True}, adds=True)
    node_call(node, removes=True)
    assert node.files(DIRECTORY) == {CONFIG: PLAIN.encode()}


@pytest.mark.release
def test_the_remedy_for_the_driver_of_another_handler_that_was_taken_over(node):
    node.write(CONFIG, RUNC + handler(V2, "other").replace("true", "false"))
    node.change("install", "--replace", "--handler=other")
    _, command, rest = node.faults("cgroup-driver").split("'")
    assert rest == ", set SystemdCgroup = true in its options, and take it over again"
    node.lab.output(node.program, *command.split()[1:])
    node.write(CONFIG, node.read(CONFIG).replace("false", "true"))
    node.change("install", "--replace", "--handler=other")
    assert node.faults("cgroup-driver") == ""
