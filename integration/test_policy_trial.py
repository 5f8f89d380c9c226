"""The agent's trial of a revision, with this machine as the node. It mounts nothing here."""

from pathlib import Path

import pytest

from integration.lab.components import need_root
from ociwrap.fleet import node, node_calls, options
from ociwrap.fleet.options import Options
from ociwrap.fleet.store import Revision
from ociwrap.fleet.trial import try_out
from tests.support.programs import OCIWRAP

PROFILE = b'{"defaultAction": "SCMP_ACT_ALLOW"}'
RULE = '[[rule]]\nname = "let the runtime team debug"\nmatch.pod = "a"\n'
ON_THE_NODE = {"policy.toml": "active", "files/old.toml": "", "files/bad": "{}", "own.toml": ""}


@pytest.fixture
def faults_of(tmp_path, monkeypatch):
    need_root()
    monkeypatch.setattr(node, "ROOT", Path("/"))
    monkeypatch.setattr(node, "NAMESPACES", [])
    # integration/test_trial_pods.py starts pods, in a lab.
    monkeypatch.setattr(node_calls, "call_trial", lambda *_: {"failure": None, "shortfall": None})
    monkeypatch.setattr(options, "CONFIG_DIRECTORY", str(etc := tmp_path / "etc"))
    for name, text in ON_THE_NODE.items():
        node.write(str(etc / name), text.encode())

    def faults_of(text):
        text = text if "runtime =" in text else f'runtime = "/bin/true"\n{text}'
        files = {"policy.toml": text.replace("ETC", str(etc)).encode(), "base.toml": b""}
        files |= {"profile": PROFILE, "bad": b"{", "nested.toml": b'extends = "../own.toml"'}
        given = Options("ociwrap", str(OCIWRAP.parent.parent))
        trial = try_out(given, {"search_path": ""}, Revision(files, False), None, [])
        left = {str(p.relative_to(etc)): p.read_text() for p in etc.rglob("*") if p.is_file()}
        assert left == ON_THE_NODE and str(etc) not in Path("/proc/self/mountinfo").read_text()
        return "; ".join(trial.policy["faults"])

    return faults_of


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mode = enforce", "etc/policy.toml:2: not valid TOML"),
        ('runtime = "/no/runtime"', "the runtime /no/runtime is missing"),
        ('defaults.seccomp = "/no/profile"', "/no/profile"),
        ('mode = "audit"\nforce.seccomp = "ETC/files/bad"', "etc/files/bad"),
        (RULE + 'force.seccomp = "/no/profile"', "/no/profile"),
        ('force.mounts = "/no/source:/a"', "mounts /no/source, which this host lacks"),
        (RULE + 'defaults.mounts = "ETC/files/ca.crt:/a"', "etc/files/ca.crt"),
        ('force.hooks = [{ stage = "poststop", path = "/no/hook" }]', "/no/hook"),
        ('devices.add = "/dev/no-device"', "/dev/no-device"),
        ('extends = "files/old.toml"', "cannot read"),
    ],
)
def test_a_policy_that_would_fail_every_container_has_a_fault(faults_of, text, cause):
    assert cause in faults_of(text)


@pytest.mark.parametrize(
    "text",
    [
        RULE + "gates.host-pid = true",
        RULE + 'force.mounts = "/on/other/nodes:/a"',
        'force.mounts = "/no/source:/a:optional"',
        'defaults.seccomp = "ETC/files/profile"',
        'defaults.seccomp = "ETC//files/\\u0070rofile"',
        'extends = "ETC/files/base.toml"',
        'extends = "files/base.toml"',
        '"extends" = """../etc/files/base.toml"""',
        'extends = "own.toml"',
        'extends = "files/nested.toml"',
    ],
)
def test_a_policy_finds_its_files_however_it_names_them(faults_of, text):
    assert faults_of(text) == ""
