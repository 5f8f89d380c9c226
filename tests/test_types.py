"""A misspelt name could switch a gate off in silence, so mypy has to catch each kind."""

import re
import subprocess
import sys
from typing import get_args, get_origin, get_type_hints, is_typeddict

import pytest

from ociwrap.host import cdi_document
from ociwrap.oci import schema
from ociwrap.oci.cdi_types import CdiDocument
from ociwrap.oci.types import DiskLimit, HookStage, Spec
from tests.support.programs import PROJECT

# In each line, `{right|wrong}` marks a name and its misspelling.
LINES = {
    "a key": 'case.settings["{gates.allow-hooks|gates.alow-hooks}"]',
    "a key that may be absent": 'case.settings.get("{gates.host-pid|gates.hostpid}")',
    "a key's choice": 'assert case.settings["mode"] != "{off|of}"',
    "a remedy's key": 'Remedy("{gates.host-pid|gates.hostpid}", True)',
    "a table": 'table_of(case.settings, "{network|networks}")',
    "a resource option": 'Options(case).choose("{memory-swap|memory_swap}")',
    "a spec field": 'case.spec["{hostname|hostName}"]',
    "a spec field that may be absent": 'case.spec.get("{hooks|hook}")',
    "a spec path that is read": 'lookup(case.spec, "{linux.netDevices|linux.netDevice}")',
    "a spec path of a list": 'items(case.spec, "{linux.maskedPaths|linux.maskPaths}")',
    "a spec path that is set": 'assign(case.spec, "{root.readonly|root.readOnly}", True)',
    "a spec path that is made": 'ensure(case.spec, "{process.env|process.environ}", [])',
    "the type of a spec's value": 'assign(case.spec, "root.readonly", {True|"yes"})',
    "a process field": 'case.spec["process"].get("{noNewPrivileges|noNewPrivs}")',
    "a limit": 'Limits(case).get("{memory.limit|memory.max}")',
    "a record member": 'record["{policy_hash|policy_digest}"]',
    "a member of its outline": 'record["outline"].get("{added_swap|swap_added}")',
    "a CDI file's field": 'file.document.get("{containerEdits|containerEdit}")',
    "a CDI device's field": 'file.document["devices"][0]["{name|Name}"]',
    "a kind of CDI edit": 'parse(b"", True)["containerEdits"].get("{deviceNodes|devices}")',
    "a generated CDI field": 'request_file([])["containerEdits"]["hooks"][0]["{hookName|stage}"]',
    "a rule id": 'case.refuse("{gates.hook|gates.hooks}", "hooks", "no")',
    "a step": "yield allow_lists.{judge_hooks|judge_hook}",
    "a function that is no step": "yield {privilege.judge_privilege|privilege.pin_capabilities}",
}
HEAD = """
from ociwrap.decision.case import Case
from ociwrap.decision.findings import Remedy
from ociwrap.decision.limits import Limits
from ociwrap.decision.resource_options import Options
from ociwrap.host.cdi_document import parse
from ociwrap.host.cdi_registry import CdiFile
from ociwrap.judge.order import Steps
from ociwrap.nvidia.request_file import request_file
from ociwrap.oci.access import assign, ensure, items, lookup
from ociwrap.policy.select import table_of
from ociwrap.state.types import Record
from ociwrap.steps.gates import allow_lists, privilege

def phase(case: Case, record: Record, file: CdiFile) -> Steps:
"""


@pytest.fixture(scope="module")
def rejected(tmp_path_factory):
    """Which lines mypy rejects in each spelling, under the project's own configuration."""
    pytest.importorskip("mypy")
    directory = tmp_path_factory.mktemp("types")
    for spelling, group in (("right", r"\1"), ("wrong", r"\2")):
        body = "".join(f"    {line}\n" for line in LINES.values())
        (directory / f"{spelling}.py").write_text(HEAD + re.sub(r"{(.*)\|(.*)}", group, body))
    command = [sys.executable, "-m", "mypy", *directory.iterdir()]
    result = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    errors = re.findall(r"(\w+)\.py:(\d+): error", result.stdout)
    kinds = dict(enumerate(LINES, HEAD.count("\n") + 1))
    return {(spelling, kinds.get(int(line), line)) for spelling, line in errors}


def test_mypy_catches_each_misspelling_and_nothing_else(rejected):
    assert rejected == {("wrong", kind) for kind in LINES}


def assert_same_fields(shape, hint, path):
    while isinstance(shape, list) and get_origin(hint) is list:
        shape, hint = shape[0], get_args(hint)[0]
    if is_typeddict(hint):
        fields, hints = {name.rstrip("!"): s for name, s in shape.items()}, get_type_hints(hint)
        assert fields.keys() == hints.keys() or (
            hint is DiskLimit and fields.keys() < hints.keys()
        ), path
        for name in fields:
            assert_same_fields(fields[name], hints[name], f"{path}.{name}")


def test_the_specs_types_have_the_fields_that_the_reader_knows():
    assert_same_fields(schema.CONFIG, Spec, "config")
    assert get_args(HookStage) == schema.HOOK_STAGES


def test_a_cdi_files_types_have_the_fields_that_its_reader_knows():
    assert_same_fields(cdi_document.FILE, CdiDocument, "file")
