"""This code beside an earlier release, which `make test` builds from the repository's history."""

import json
import subprocess

import pytest

from tests.support import specs
from tests.support.programs import OCIWRAP, PROJECT

MIB = 1 << 20
POLICY = """
force.env.WHO = "judged"
ceilings.memory = "128m"
cgroup.cpu-burst = "50ms"
"""


@pytest.mark.parametrize(
    "policy",
    [
        *("default", "knative", "nvidia", "passthrough"),  # the built-ins that it has
        *(f"examples/{path.name}" for path in sorted(PROJECT.glob("examples/*.toml"))),
    ],
)
def test_a_check_gives_the_same_bytes(released, policy):
    # The earlier release took CRI-O's pods for plain containers, and refused podman 5's.
    everything = sorted(specs.DATA.glob("bundles/*.json"))
    bundles = [path for path in everything if not path.name.startswith(("crio", "podman5"))]
    arguments = "spec", "--check", "--format=json", "--diff", f"--policy={policy}", *bundles
    old, new = (
        subprocess.run([program, *arguments], cwd=PROJECT, capture_output=True)
        for program in (released, OCIWRAP)
    )
    assert len(old.stdout.splitlines()) == len(bundles)
    # A hook that ociwrap injects names the place where it is installed.
    moved = old.stdout.replace(bytes(released.parent), bytes(OCIWRAP.parent))
    assert new.stdout.splitlines() == moved.splitlines()
    assert (new.returncode, new.stderr) == (old.returncode, old.stderr)


def test_a_container_outlives_the_upgrade(released, limited_container):
    container = limited_container
    container.set_policy(POLICY)
    specs.with_resources(container.spec, cpu={"quota": 80000, "period": 100000})
    container.show_cgroup()
    container.start(program=released)
    container.set_policy("")  # from here on, only the record can say what holds

    assert container.exec_as_containerd("echo $WHO") == ["judged"]
    assert container.exec("echo $WHO", "--env", "WHO=me") == ["judged"]

    limits = {"memory": {"limit": 512 * MIB}, "cpu": {"quota": 20000, "period": 100000}}
    container.call("update", "-r", "-", container.id, input=json.dumps(limits)).check_returncode()
    is_v2 = container.lab.is_cgroup_v2
    names = (
        ("memory.max", "cpu.max.burst") if is_v2 else ("memory.limit_in_bytes", "cpu.cfs_burst_us")
    )
    assert list(container.cgroup_files(*names).values()) == [str(128 * MIB), "20000"]

    decided = [edit["rule"] for edit in container.inspect()["decision"]["edits"]]
    assert decided == ["force.env", "ceilings.memory", "cgroup.hook"]

    audit = container.call("audit", "--format=json", "--id", container.id)
    verbs = [json.loads(line)["verb"] for line in audit.stdout.splitlines()]
    assert (verbs, audit.stderr) == (["create", "exec", "exec", "update"], "")

    container.call("delete", "--force", container.id).check_returncode()
    assert container.status is None
