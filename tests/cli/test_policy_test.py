"""`policy test`."""

import json
import shutil

import pytest

from tests.support import specs
from tests.support.manifests import pod, pod_text, with_host_path
from tests.support.programs import PROJECT


@pytest.fixture
def run(wrapper):
    """Runs cases that lie in another directory than the working one."""
    (repository := wrapper.directory / "repo").mkdir()
    (repository / "policy.toml").write_text(
        '[[rule]]\nname = "ops"\nmatch.namespace = "ops"\ngates.host-pid = true'
    )
    debug = pod(hostPID=True) | {"metadata": {"name": "debug", "namespace": "team-a"}}
    (repository / "debug.yaml").write_text(json.dumps(debug))
    (repository / "fuse.yaml").write_text(with_host_path("/dev/fuse"))
    (repository / "plain.yaml").write_text(pod_text())
    (repository / "other.yaml").write_text("kind: Service")
    shutil.copy(specs.captured_path("hostpid-sandbox"), repository / "sandbox.json")

    def run(text, *flags):
        (repository / "cases.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = wrapper("policy", "test", "repo/cases.toml", *flags)
        assert result.stderr == ""
        return result.returncode, result.stdout.splitlines()

    return run


def cases(*bodies):
    return 'policy = "policy.toml"\n' + "".join(
        f'[[case]]\nname = "c"\n{body}\n' for body in bodies
    )


@pytest.mark.parametrize("path", sorted(PROJECT.glob("examples/*/cases.toml")), ids=str)
def test_the_examples_hold_and_would_notice_an_open_policy(wrapper, path):
    assert wrapper("policy", "test", path).returncode == 0
    assert wrapper("policy", "test", path, "--policy", "nvidia").returncode == 1
    wrapper.set_policy(f'extends = "{path.with_name("policy.toml")}"')
    assert wrapper("policy", "check").stdout.endswith(" 0 warnings\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_file_of_cases_runs(run, encoding):
    status, lines = run((specs.DATA / "stored/cases/cases-1.toml").read_text().encode(encoding))
    assert (status, lines[-1]) == (0, "5 held, 0 differed, 0 errors")


def test_what_differed_is_shown(run, wrapper):
    status, lines = run(
        cases(
            'input = "."\nverdict = "admit"',
            'input = "plain.yaml"\nverdict = "refuse"\nrules = "gates.bind"',
            'input = "fuse.yaml"\nverdict = "admit"\nnot-rules = ["devices.bind"]',
        )
    )
    assert status == 1
    assert [line for line in lines if line[:1].isupper() or line.startswith(" " * 8 + "e")][:3] == [
        "DIFFERS c  (repo/cases.toml:2)",
        "        expected to be admitted, but it is refused",
        "REFUSED repo/./debug.yaml:1: Pod team-a/debug: 2 violations",
    ]
    assert "        expected gates.bind, which is not among the findings" in lines
    assert "        found devices.bind, which must not be" in lines
    assert sum("plain.yaml" in line for line in lines) == 1
    assert lines[-1] == "0 held, 3 differed, 0 errors"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "repo/cases.toml has no case"),
        ("[case]", "repo/cases.toml:1: case must be written [[case]]"),
        ("version = 2", "repo/cases.toml:1: version is not 1"),
        ("policy = policy.toml", "repo/cases.toml:1: not valid TOML"),
        (cases('input = "a"'), "repo/cases.toml:2: this case has no verdict"),
        (cases('input = "a"\nverdict = "deny"'), ':5: verdict must be one of "admit", "refuse"'),
        (cases('rule = ["a"]'), ':4: rule is not a key here; did you mean "rules"?'),
        (cases('not-rules = ["gates.hostpid"]'), 'did you mean "gates.host-pid"?'),
        (cases('policy = "default"'), ":4: policy belongs above the file's first [[case]]"),
        (cases('input = "gone.yaml"\nverdict = "refuse"'), "cannot read repo/gone.yaml"),
        (cases('input = "other.yaml"\nverdict = "admit"'), "repo/other.yaml makes no pod"),
        (cases('input = "a"\nverdict = "admit"').replace("policy.", "gone."), "gone.toml: No such"),
        (cases('input = "a"\nverdict = "admit"').partition("\n")[2], "names no policy"),
    ],
    ids=range(13),
)
def test_what_cannot_run_is_no_pass(run, text, fault):
    status, lines = run(text)
    assert status == 2 and fault in "\n".join(lines)


def test_json_and_a_case_that_cannot_run_costs_no_other(run):
    text = cases(
        'input = "gone.yaml"\nverdict = "admit"', 'input = "debug.yaml"\nverdict = "refuse"'
    )
    status, lines = run(text, "--format=json")
    assert (status, json.loads(lines[0])["result"]) == (2, "error")
    assert json.loads(lines[1]) == {
        "place": "repo/cases.toml:6",
        "name": "c",
        "result": "holds",
        "details": [],
        "verdict": "refuse",
        "rules": ["gates.host-pid"],
        "passed_over": [],
    }
