"""Resource options, ceilings and `update`, read back from the kernel."""

import json
from pathlib import Path

import pytest

from integration.lab.components import Missing
from integration.setups import GUEST_SETUPS
from tests.support import specs
from tests.support.programs import OCIWRAP
from tests.support.wrapper import refusal

MIB = 1 << 20
ON_BOTH = """
[defaults.resources]
cpus = 0.29
cpu-shares = 262144
cpuset-cpus = 0
cpuset-mems = 0
memory = "96Mi"
memory-reservation = "32m"
pids-limit = 77
oom-score-adj = 321
cgroupns = "private"
"""


def throttles(disk):
    rates = {"read-bps": "3mb", "write-bps": "4m", "read-iops": 500, "write-iops": 600}
    return "".join(f'device-{name} = "/dev/{disk}:{rate}"\n' for name, rate in rates.items())


def start_with_defaults(container, policy):
    container.show_cgroup()
    container.spec["linux"]["namespaces"].pop()  # the policy is to add it
    container.set_policy(ON_BOTH + policy)
    container.start()
    assert container.exec("cat /proc/1/oom_score_adj") == ["321"]


def test_every_option_on_v1(v1_container):
    disk = next((path for path in Path("/sys/block").iterdir() if (path / "device").exists()), None)
    if not disk:
        raise Missing("this machine shows no disk")
    options = "memory-swappiness = 7\noom-kill-disable = true\n"
    start_with_defaults(v1_container, options + throttles(disk.name))
    numbers = (disk / "dev").read_text().strip()
    expected = {
        "cpu.cfs_quota_us": "29000",
        "cpu.cfs_period_us": "100000",
        "cpu.shares": "262144",
        "cpuset.cpus": "0",
        "cpuset.mems": "0",
        "memory.limit_in_bytes": str(96 * MIB),
        "memory.memsw.limit_in_bytes": str(192 * MIB),
        "memory.soft_limit_in_bytes": str(32 * MIB),
        "memory.swappiness": "7",
        "memory.oom_control": "oom_kill_disable 1 under_oom 0 oom_kill 0",
        "pids.max": "77",
        "blkio.throttle.read_bps_device": f"{numbers} {3 * MIB}",
        "blkio.throttle.write_bps_device": f"{numbers} {4 * MIB}",
        "blkio.throttle.read_iops_device": f"{numbers} 500",
        "blkio.throttle.write_iops_device": f"{numbers} 600",
    }
    own = v1_container.lab.path("/sys/fs/cgroup/memory/memory.soft_limit_in_bytes")  # the lab's
    own.write_text(str(1 << 40))
    if int(own.read_text()) != 1 << 40:  # some kernels take a soft limit and forget it
        del expected[own.name]
    assert v1_container.cgroup_files(*expected) == expected


def test_realtime_on_v1(v1_container):
    budget = v1_container.lab.path("/sys/fs/cgroup/cpu/cpu.rt_runtime_us")  # the lab's own
    v1_container.show_cgroup()
    v1_container.set_policy("force.resources = { cpu-rt-runtime = 100, cpu-rt-period = 800000 }")
    if not budget.exists():
        assert "needs cgroup v1 with real-time" in refusal(v1_container.run("true"))
        return
    budget.write_text("5000")
    v1_container.start()
    expected = {"cpu.rt_runtime_us": "100", "cpu.rt_period_us": "800000"}
    assert v1_container.cgroup_files(*expected) == expected


@pytest.mark.parametrize("v2_container", GUEST_SETUPS, indirect=True)  # all, even in `make test`
def test_every_option_on_v2(v2_container):
    v2_container.lab.output("sh", "-c", "echo bfq >/sys/block/loop0/queue/scheduler")
    options = """
        memory-swap = "128m"
        memory-swappiness = 7
        oom-kill-disable = true
        blkio-weight = 500
        blkio-weight-device = "/dev/loop0:200"
        cgroup-conf = { "memory.high" = "83886080" }
    """
    start_with_defaults(v2_container, options + throttles("loop0"))
    expected = {
        "cpu.max": "29000 100000",
        "cpu.weight": "10000",
        "cpuset.cpus": "0",
        "cpuset.mems": "0",
        "memory.max": str(96 * MIB),
        "memory.swap.max": str(32 * MIB),
        "memory.low": str(32 * MIB),
        "memory.high": str(80 * MIB),
        "pids.max": "77",
        "io.bfq.weight": "default 500 7:0 200",
        "io.max": f"7:0 rbps={3 * MIB} wbps={4 * MIB} riops=500 wiops=600",
    }
    assert v2_container.cgroup_files(*expected) == expected


def test_cgroup_parent(limited_container):
    container = limited_container
    parent, name = (
        ("batch.slice", f"lab-{container.id}.scope")
        if container.systemd
        else ("batch", container.id)
    )
    container.set_policy(
        f'force.resources.cgroup-parent = "{"" if container.systemd else "/"}{parent}"'
    )
    assert f":/{parent}/{name}" in " ".join(container.words("cat /proc/self/cgroup"))


def limits(container):
    """Memory, the CPU quota and pids."""
    names = (
        "memory.max cpu.max"
        if container.lab.is_cgroup_v2
        else "memory.limit_in_bytes cpu.cfs_quota_us"
    )
    return [text.split()[0] for text in container.cgroup_files(*names.split(), "pids.max").values()]


def test_ceilings_and_forced_values_hold_against_every_kind_of_update(limited_container):
    container, bound = limited_container, [str(64 * MIB), "50000", "50"]
    unified = (
        {"unified": {"memory.max": "max", "pids.max": "max"}} if container.lab.is_cgroup_v2 else {}
    )
    specs.with_resources(container.spec, **unified)
    container.show_cgroup()
    container.set_policy('force.resources.memory = "64m"\nceilings = { cpus = 0.5, pids = 50 }')
    container.start()
    assert limits(container) == bound

    container.policy.write_text("[broken")
    more = {"memory": {"limit": 1 << 30, "swap": 1 << 30}, "cpu": {"quota": -1, "period": 100000}}
    (container.bundle / "period.json").write_text('{"cpu": {"period": 100000}}')
    for flags, given in (
        (["--resources", "-"], json.dumps(more | unified)),
        (["--resources", container.bundle / "period.json"], ""),
        (["--memory", "1g", "--cpu-quota", "90000", "--pids-limit", "-1"], ""),
    ):
        result = container.call("update", *flags, container.id, input=given)
        assert (result.returncode, result.stderr, limits(container)) == (0, "", bound)
    container.call("update", "--cpu-quota", "20000", container.id).check_returncode()
    assert limits(container)[1] == "20000"


def test_a_rootless_container_with_no_manager_starts_without_limits(container):
    spec, lab = container.spec, container.lab
    specs.with_user_namespace(spec, 0)
    for key in ("uidMappings", "gidMappings"):
        spec["linux"][key][0]["size"] = 1
    specs.mount_at(spec, "/dev/pts")["options"].remove("gid=5")
    del spec["process"]["user"]["additionalGids"], spec["linux"]["resources"]
    container.set_policy("""
        devices.on-violation = "keep"
        force.resources = { cgroup-manager = "none", memory = "64m" }
    """)
    assert "is for rootless containers only" in refusal(container.run("true"))
    log, state = container.bundle / "log", container.bundle / "state"
    result = lab.run(
        *("unshare", "--user", "--map-root-user", OCIWRAP, "--root", state, "--log", log),
        *("run", "--bundle", container.bundle, container.id),
        env={"OCIWRAP_POLICY": str(container.policy)},
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "memory is not applied: the container has no cgroup manager" in log.read_text()


def test_an_update_starts_from_the_limits_in_force(limited_container):
    container, is_v2 = limited_container, limited_container.lab.is_cgroup_v2
    specs.with_resources(container.spec, cpu={"quota": 200000, "period": 100000})
    container.show_cgroup()
    container.set_policy(
        'ceilings.cpus = 4\ncgroup.cpu-burst = "50ms"\ndefaults.resources.memory = "64m"'
    )
    container.start()
    for flags in (
        ("--cpu-quota=20000", f"--memory={128 * MIB}"),
        ("--cpu-period=50000", f"--memory={64 * MIB}"),
    ):
        container.call("update", *flags, container.id).check_returncode()
    names = (
        "cpu.max cpu.max.burst memory.swap.max"
        if is_v2
        else "cpu.cfs_quota_us cpu.cfs_period_us cpu.cfs_burst_us memory.memsw.limit_in_bytes"
    ).split()

    def in_force():
        return " ".join(container.cgroup_files(*names).values())

    swap = (64 if is_v2 else 128) * MIB
    assert in_force() == f"20000 50000 20000 {swap}"
    container.call("update", "--cpu-quota=30000", container.id).check_returncode()
    assert in_force() == f"30000 50000 20000 {swap}"
