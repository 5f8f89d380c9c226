"""Help, the version, completion, the schema, and JSON from each command that reports."""

import json
import re
import shlex
import subprocess
import tomllib
from importlib.metadata import version

import jsonschema
import pytest

from ociwrap.cli.main import COMMANDS, RUN_BY_THE_CHART, load_command
from tests.support import specs
from tests.support.programs import PROJECT

POLICIES = [
    *PROJECT.glob("examples/*.toml"),
    *PROJECT.glob("shim/ociwrap/policy/builtin/*.toml"),
    *specs.DATA.glob("stored/*.toml"),
]


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in RUN_BY_THE_CHART])
def test_each_help_has_examples_that_parse(wrapper, name):
    assert name in wrapper("--help").stdout
    text = wrapper(name, *["--check"] * (name == "spec"), "--help").stdout
    examples = re.findall(r"^  ociwrap ([^|>\n]*)", text.partition("examples:")[2], re.MULTILINE)
    assert examples
    for words in map(shlex.split, examples):
        words.remove(name)
        load_command(name).parser().parse_intermixed_args(words)


def test_the_version_follows_the_runtimes_and_lacks_the_word_that_docker_seeks(wrapper):
    runtime = wrapper.directory / "runc"
    runtime.write_text("#!/bin/sh\necho runc version 1.2.3")
    runtime.chmod(0o755)
    wrapper.policy.write_text(f'runtime = "{runtime}"')
    assert wrapper("--version").stdout == f"runc version 1.2.3\nociwrap: {version('ociwrap')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("do", "doctor"), ("install pod", "podman"), ("audit --sug", "--suggest"), ("cre", "create")],
)
def test_bash_completes(wrapper, typed, offered):
    script = wrapper("completion", "bash").stdout
    script += f"\nCOMP_WORDS=(ociwrap {typed}); COMP_CWORD={len(typed.split())}\n"
    script += '_shtab_ociwrap; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == [offered]


@pytest.fixture
def validator(wrapper):
    schema = json.loads(wrapper("policy", "schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_schema_takes_every_policy_here_and_no_misspelling(validator):
    for path in POLICIES:
        validator.validate(tomllib.loads(path.read_text()))
    for text in (
        "gates.privilged = true",
        'mode = "on"',
        '[[rule]]\nname = "a"\nruntime = "b"',
        "[[rule]]",
    ):
        assert not validator.is_valid(tomllib.loads(text))


def test_policy_commands_give_json(wrapper):
    wrapper.set_policy(
        '[[rule]]\nname = "r"\nmatch.pod = "a"\ngates.privileged = true\nforce.resources.cpus = 1.5'
    )
    shown = json.loads(wrapper("policy", "show", "--format=json").stdout)
    expected = {
        "key": "gates.privileged",
        "name": None,
        "value": True,
        "origin": f"{wrapper.policy}:5",
    }
    assert shown["rules"][0]["values"][0] == expected
    assert len(json.loads(wrapper("policy", "check", "--format=json").stdout)["warnings"]) == 1
    wrapper.set_policy("mood = 1")
    result = wrapper("policy", "check", "--format=json")
    assert (result.returncode, len(json.loads(result.stdout)["errors"])) == (1, 1)


@pytest.mark.parametrize(
    "path", sorted(PROJECT.glob("examples/*.toml")), ids=lambda path: path.stem
)
def test_an_example_passes_the_check_and_admits_an_ordinary_pod(wrapper, path):
    wrapper.set_policy(f'extends = "{path}"')
    assert wrapper("policy", "check").stdout.endswith(" 0 warnings\n")
    wrapper.set_spec(specs.pod())
    label = "--namespace-label=pod-security.kubernetes.io/enforce=baseline"
    assert wrapper("spec", "--check", label, wrapper.bundle).stdout.startswith("ADMITTED")


def test_the_ci_example_gives_jobs_fuse_and_kvm(judge):
    policy = (PROJECT / "examples/ci-node.toml").read_text()
    assert specs.node_paths(judge(specs.pod(namespace="ci-a"), policy).spec) == [
        "/dev/fuse",
        "/dev/kvm",
    ]
    assert specs.node_paths(judge(specs.pod(), policy).spec) == []
