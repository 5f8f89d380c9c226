"""What holds for any spec, policy and command line."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ociwrap.base.lean import dump_json
from tests.support import strategies
from tests.support.effort import examples

pytestmark = pytest.mark.slow

JUDGED = ("create", "run", "restore", "exec", "update")


def changed_paths(before, after, path=""):
    if isinstance(before, dict) or isinstance(after, dict):
        tables = [table if isinstance(table, dict) else {} for table in (before, after)]
        for key in tables[0] | tables[1]:
            yield from changed_paths(
                *(table.get(key) for table in tables), f"{path}.{key}".strip(".")
            )
    elif before != after:
        yield path


@examples(60)
@given(strategies.varied_specs(), strategies.policies)
def test_what_no_edit_names_survives(judge, spec, policy):
    """The fixture also judges the result again, which must change nothing."""
    decision = judge(spec, policy)
    named = [edit.path.partition("[")[0] for edit in decision.found.edits]
    # A device's rule goes with its node or its bind, and a period with its quota.
    named += ["linux.resources.devices"] * any(
        e.rule_id.startswith("devices.") for e in decision.found.edits
    )
    named += ["linux.resources.cpu.period"] * ("linux.resources.cpu.quota" in named)
    below = tuple(f"{path}." for path in named)
    written = json.loads(dump_json(decision.spec))
    assert not [p for p in changed_paths(spec, written) if not f"{p}.".startswith(below)]
    kept = [mount for mount in decision.spec["mounts"] if decision.is_from_input(mount)]
    positions = [int(decision.mount_path(mount)[7:-1]) for mount in kept]
    assert positions == sorted(positions)


@examples(20)
@given(strategies.varied_specs(), strategies.policies)
def test_a_check_predicts_create_and_a_second_create_writes_nothing(wrapper, spec, policy):
    shutil.rmtree(wrapper.bundle)
    wrapper.set_spec(spec)
    wrapper.set_policy(policy)
    predicted = json.loads(wrapper("spec", "--check", "--format=json", wrapper.bundle).stdout)
    is_admitted = wrapper.create().returncode == 0
    assert (predicted["verdict"], predicted["config"] or spec) == (
        "admit" if is_admitted else "refuse",
        wrapper.spec,
    )
    written = wrapper.config.stat().st_ino
    assert (wrapper.create().returncode == 0, wrapper.config.stat().st_ino) == (
        is_admitted,
        written,
    )


WORDS = st.sampled_from(
    [
        *JUDGED, *JUDGED, "c1", "c1", "state", "kill", "delete", "--", "-", "", "-x", "--new=1",
        "--root", "-root", "--root=create", "--log", "--log-format", "--criu", "--rootless",
        "--debug", "--debug=false", "--systemd-cgroup", "-b", "--bundle=.", "-bundle", ".",
        "--help=false", "-h", "--version=0", "-d", "--pid-file", "--memory=1g", "--user=0",
    ]
)  # fmt: skip


def verb_as_runc_reads_it(arguments):
    """None when runc would only print help, or refuse the line."""
    with_value = ("root", "log", "log-format", "criu", "rootless")
    words = iter(arguments)
    for word in words:
        name = word.lstrip("-").partition("=")[0]
        if word == "--":
            word = next(words, None)
        elif word.startswith("-") and word != "-":
            if name not in (*with_value, "debug", "systemd-cgroup"):
                return None
            if name in with_value and "=" not in word:
                next(words, None)
            continue
        return None if list(words) == ["--help"] else word
    return None


@examples(100)
@given(st.lists(WORDS, min_size=1, max_size=6))
def test_no_command_line_gets_a_judged_verb_past_the_policy(wrapper, arguments):
    """This policy is broken, so Python refuses whatever it is asked."""
    if not wrapper.state.exists():
        wrapper("state", "c0")  # which notes the last good runtime
        wrapper.policy.write_text("[broken")
    result = wrapper(*arguments, cwd=wrapper.bundle)
    assert result.returncode in ((0, 1, 255) if "exec" in arguments else (0, 1)), result.stderr
    fields = result.stdout.split("\0")
    passed_on = [field.removeprefix("argv ") for field in fields if field.startswith("argv ")]
    assert verb_as_runc_reads_it(passed_on[1:]) not in JUDGED
    if verb_as_runc_reads_it(arguments) in ("state", "kill", "delete"):
        assert verb_as_runc_reads_it(passed_on[1:]) in (verb_as_runc_reads_it(arguments), None)
        assert passed_on
