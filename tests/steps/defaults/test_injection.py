"""[defaults] and [force]: env, rlimits, mounts and tmpfs."""

import pytest

from tests.support import specs
from tests.support.findings import everything
from tests.support.specs import destinations, mount_at


@pytest.mark.parametrize(
    ("given", "policy", "expected"),
    [
        ([], 'defaults.env.TZ = "UTC"', ["TZ=UTC"]),
        (["TZ="], 'defaults.env.TZ = "UTC"', ["TZ="]),
        (["TZ=a", "B=1", "TZ=UTC"], 'force.env.TZ = "UTC"', ["B=1", "TZ=UTC"]),
        ([], 'defaults.env.TZ = "a"\nforce.env.TZ = "b"', ["TZ=b"]),
        ([], "defaults.env = { A = 1.10, B = true }", ["A=1.10", "B=true"]),
    ],
)
def test_env(judge, given, policy, expected):
    spec = specs.plain()
    spec["process"]["env"] = given
    assert judge(spec, policy).spec["process"]["env"] == expected


def test_findings_hold_no_environment_value(judge):
    decision = judge(specs.with_env(specs.plain(), "KEY=hunter2"), 'force.env.KEY = "swordfish"')
    assert [edit.message for edit in decision.found.edits] == ["replaced KEY"]


@pytest.mark.parametrize(("table", "nofile"), [("defaults", (1024, 1024)), ("force", (64, 4096))])
def test_rlimits(judge, table, nofile):
    policy = f'{table}.rlimits = {{ memlock = "unlimited", nofile = "64:4096" }}'
    limits = judge(specs.plain(), policy).spec["process"]["rlimits"]
    assert {limit["type"]: (limit["soft"], limit["hard"]) for limit in limits} == {
        "RLIMIT_NOFILE": nofile,
        "RLIMIT_MEMLOCK": (2**64 - 1, 2**64 - 1),
    }


def test_a_default_mount_yields_to_the_bundle_and_a_forced_one_does_not(judge, tmp_path):
    entry = f'mounts = "{tmp_path}:/data:ro"'
    spec = specs.with_bind(specs.plain(), "/srv", "/data/")
    assert everything(judge(spec, f"defaults.{entry}")) == []
    assert judge(spec, f"force.{entry}").spec == specs.with_bind(
        specs.plain(), tmp_path, "/data", "rbind", "rprivate", "ro"
    )


def test_a_new_mount_hides_none_of_the_bundles(judge, tmp_path):
    spec = specs.with_bind(specs.with_bind(specs.plain(), tmp_path, "/tmp/in"), tmp_path, "/last")
    assert destinations(judge(spec, 'defaults.tmpfs = "/tmp"').spec)[-3:] == [
        "/tmp",
        "/tmp/in",
        "/last",
    ]


def test_tmpfs_options(judge):
    spec = judge(specs.plain(), 'defaults.tmpfs = "/scratch:size=1Mi,noexec,mode=755"').spec
    options = ["nosuid", "nodev", "noexec", "mode=755", "size=1048576"]
    assert mount_at(spec, "/scratch")["options"] == options


def test_a_missing_source_refuses_unless_it_is_optional(judge):
    assert everything(judge(specs.plain(), 'force.mounts = "/absent:/x"')) == ["mounts.missing"]
    assert everything(judge(specs.plain(), 'force.mounts = "/absent:/x:ro,optional"')) == []


@pytest.mark.parametrize("read_only", [True, False])
def test_knative_gives_a_read_only_root_a_tmp(judge, read_only):
    spec = specs.pod()
    spec["root"]["readonly"] = read_only
    assert ("/tmp" in destinations(judge(spec, 'extends = "knative"').spec)) == read_only
