"""The translation to cgroup files, and `tune`'s arguments. integration/ has the real kernels."""

import json
from types import SimpleNamespace

import pytest

from ociwrap.host.limit_files import hook_limits, is_in_force, limits_of
from tests.support import specs
from tests.support.wrapper import refusal

CASES = [
    case for case in json.loads((specs.DATA / "resources.json").read_text()) if "files" in case
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_files_that_runc_would_write(case):
    cgroup = SimpleNamespace(is_v2=case["context"]["cgroup_version"] == 2, read=lambda file: None)
    for key, is_old in (("files", False), ("files_old_runc", True)):
        limits = limits_of(case["expect"]["linux"]["resources"], cgroup, is_old)
        assert case.get(key, {}).items() <= {file: value for _, file, value in limits}.items()


@pytest.mark.parametrize(("is_v2", "burst"), [(False, "cpu.cfs_burst_us"), (True, "cpu.max.burst")])
def test_the_files_that_the_hook_writes(is_v2, burst):
    options = {"memory-high": -1, "memory-oom-group": False, "cpu-idle": True, "cpu-burst": 5}
    assert {file: value for _, file, value in hook_limits(options, is_v2)} == {
        "memory.high": "max",
        "memory.oom.group": "0",
        "cpu.idle": "1",
        burst: "5",
    }


@pytest.mark.parametrize(
    ("file", "written", "shown", "holds"),
    [
        ("memory.max", "100000001", "99999744", True),
        ("memory.max", "100000000", "max", False),
        ("memory.limit_in_bytes", "-1", "9223372036854771712", True),
        ("memory.soft_limit_in_bytes", "4096", "9223372036854771712", False),
        ("cpuset.cpus", "0,1,2", "0-2", True),
        ("cpu.max", "1000 100000", "100000 1000", False),
        ("cpu.max", "max 100000", "5000 100000", False),
        ("io.max", "8:0 rbps=5", "7:0 rbps=5\n8:0 rbps=5 wbps=max", True),
        ("io.max", "8:0 rbps=5", "7:0 rbps=5\n8:0 rbps=50", False),
        ("io.weight", "100", "default 100", True),
        ("pids.max", "5", None, False),
    ],
)
def test_reading_back(file, written, shown, holds):
    assert is_in_force(file, written, shown) == holds


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("c1 memroy=1g", 'did you mean "memory"?'),
        ("c1 memory=512", "add a unit"),
        ("c1 memory=1ig", "is not a size"),
        ("c1 cpus=1.2.3", "not a number of CPUs"),
        ("c1 pids-limit=1.5", "must be a whole number"),
        ("c1 cpus=0", "sets nothing"),
        ("c1 cpus=1 cpu-quota=5000", "both set the CPU limit"),
        ("c1 device-read-bps=/dev/null:1m", "names no disk"),
        ("c1", "needs something to set"),
        ("c1 --all cpus=1", "either containers' ids or --all"),
        ("c1 cpus=1 --root=/no/root", 'no container "c1" in /no/root'),
    ],
)
def test_tune_tries_nothing_with_bad_arguments(wrapper, words, cause):
    assert cause in refusal(wrapper("tune", *words.split()), status=2)
