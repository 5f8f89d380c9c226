"""The cgroup and network hooks. Traffic stays between namespaces of the lab's own."""

import json
import sys

import pytest

from tests.support import specs
from tests.support.wrapper import refusal

MIB = 1 << 20
CGROUP = """
[cgroup]
memory-high = "80m"
memory-min = "8m"
memory-oom-group = true
cpu-idle = true
cpu-burst = "30ms"
"""


def start_noting(container, files):
    """The workload's first act is to note what the files hold."""
    specs.with_resources(container.spec, cpu={"quota": 50000, "period": 100000, "shares": 512})
    container.show_cgroup()
    container.set_policy(CGROUP)
    container.start(f"cd /sys/fs/cgroup; cat {files} >/run/a; mv /run/a /run/first; exec sleep 600")
    return container.exec(
        "until cat /run/first 2>&-; do sleep 0.1; done", program=container.runtime
    )


def resize(container):
    given = json.dumps({"cpu": {"quota": 20000, "period": 100000, "shares": 204}})
    result = container.call("update", "-r", "-", container.id, input=given)
    assert (result.returncode, result.stderr) == (0, "")


def test_on_v1_what_is_lacking_is_reported(v1_container):
    assert start_noting(v1_container, "cpu/cpu.idle cpu/cpu.cfs_burst_us") == ["1", "30000"]
    warnings = [found["message"] for found in v1_container.inspect()["decision"]["warnings"]]
    assert "memory-high is not applied: cgroup v1 has no such setting" in warnings
    resize(v1_container)
    expected = {"cpu.idle": "1", "cpu.cfs_burst_us": "20000", "cpu.cfs_quota_us": "20000"}
    assert v1_container.cgroup_files(*expected) == expected


def test_on_v2_values_survive_or_are_reported_as_drift(v2_container):
    container = v2_container
    expected = {
        "memory.high": str(80 * MIB),
        "memory.min": str(8 * MIB),
        "memory.oom.group": "1",
        "cpu.idle": "1",
        "cpu.max.burst": "30000",
    }
    assert start_noting(container, " ".join(expected)) == list(expected.values())
    resize(container)
    if container.systemd:
        container.lab.output("systemctl", "daemon-reload")
    changed = {"cpu.max": "20000 100000", "cpu.max.burst": "20000"}
    if container.systemd and container.runtime.name == "runc":  # a scope has no property for it
        changed["memory.oom.group"] = "0"
    assert container.cgroup_files(*expected | changed) == expected | changed
    assert {found["what"]: found["live"] for found in container.inspect()["drift"]} == changed


@pytest.mark.parametrize("container", ["runc-1.1-v2"], indirect=True)
def test_a_file_that_the_cgroup_lacks_is_logged(container):
    if "memory" in container.lab.output("cat", "/sys/fs/cgroup/cgroup.controllers"):
        pytest.skip("this lab has the memory controller")
    container.set_policy('cgroup.memory-high = "80m"')
    container.write("true")
    log = container.bundle / "log"
    container.call(
        "--log", log, "--log-format=json", "run", "-b", container.bundle, container.id
    ).check_returncode()
    assert "[cgroup.ignored] memory-high is not applied" in json.loads(log.read_text())["msg"]
    last = container.lab.output("tail", "-1", "/var/log/ociwrap/audit.jsonl")
    assert (json.loads(last)["verb"], json.loads(last)["id"]) == ("hook", container.id)


@pytest.fixture
def wired(container):
    """The container gets a namespace with a veth to a second one, which has a sink on port 9."""
    lab, own, peer = container.lab, container.id, f"{container.id}-peer"
    lab.output("sh", "-ec", f"""
        ip netns add {own}; ip netns add {peer}
        ip -n {own} link add eth0 type veth peer eth0 netns {peer}
        ip -n {own} address add 198.51.100.1/24 dev eth0; ip -n {own} link set eth0 up
        for last in 2 130; do ip -n {peer} address add 198.51.100.$last/24 dev eth0; done
        ip -n {peer} link set eth0 up
    """)  # fmt: skip
    sink = (
        "ip",
        "netns",
        "exec",
        peer,
        container.rootfs / "bin/nc",
        "-ll",
        "-p",
        9,
        "-e",
        "wc",
        "-c",
    )
    lab.start(peer, *sink)
    lab.wait_for("the sink", lambda: ":9 " in lab.output("ip", "netns", "exec", peer, "ss", "-ltn"))
    specs.without_namespace(container.spec, "network")
    container.spec["linux"]["namespaces"].append({"type": "network", "path": f"/run/netns/{own}"})
    return container


NETWORK = """
[network]
mtu = 1300
egress-rate = "2mbit"
unreachable = ["198.51.100.128/25", "2001:db8::/32"]
"""


def test_mtu_rate_and_unreachable_destinations(wired):
    script = """
        cat /sys/class/net/eth0/mtu
        for last in 2 130; do echo | nc 198.51.100.$last 9 2>&1 | awk '{ print $NF }'; done
    """
    assert wired.words(script) == ["1500", "1", "1"]
    lab_before = wired.lab.output("sh", "-c", "ip link; ip rule")
    wired.set_policy(NETWORK)
    wired.start()
    assert wired.exec(script) == ["1300", "1", "unreachable"]
    assert wired.exec("head -c 100000 /dev/zero | nc 198.51.100.2 9") == ["100000"]
    [qdisc] = json.loads(
        wired.lab.output("tc", "-n", wired.id, "-s", "-j", "qdisc", "show", "dev", "eth0")
    )
    assert (qdisc["kind"], qdisc["options"]["rate"]) == ("tbf", 250_000) and qdisc["overlimits"] > 0
    assert wired.lab.output("sh", "-c", "ip link; ip rule") == lab_before

    assert wired.inspect()["drift"] == []
    wired.lab.output(
        "sh", "-c", f"ip -n {wired.id} link set eth0 mtu 1400; ip -n {wired.id} rule del pref 1"
    )
    assert [found["what"] for found in wired.inspect()["drift"]] == [
        "mtu of eth0",
        "198.51.100.128/25",
    ]


@pytest.mark.parametrize(
    "networks",
    [
        ["192.0.2.0/24", "0.0.0.0/0"],
        ["0.0.0.0/1", "128.0.0.0/1"],
        ["0.0.0.0", "::", "::/1", "::/0", "::ffff:192.0.2.0/120", "198.51.100.2"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("container", ["runc-new"], indirect=True)
def test_networks_may_overlap_or_start_at_zero(wired, networks):
    wired.set_policy(f"network.unreachable = {json.dumps(networks)}")
    wired.words("true")  # under CRI-O, each container of a pod sets the same network up again
    wired.start()
    assert wired.exec("echo | nc 198.51.100.2 9 2>&1 | awk '{ print $NF }'") == ["unreachable"]
    report = wired.inspect()
    assert (len(report["unreachable"]), report["drift"]) == (len(networks), [])


def test_a_failed_hook_fails_the_create_with_its_cause(wired):
    wired.lab.output(
        "ip", "-n", wired.id, "link", "add", "child", "link", "eth0", "type", "macvlan"
    )
    wired.lab.output("sh", "-c", f"ip -n {wired.id} link set eth0 netns {wired.id}-peer name other")
    wired.set_policy("network.mtu = 9000")
    result = wired.run("echo ran")
    assert result.returncode and not result.stdout
    assert "the network hook failed: cannot set the MTU of child to 9000" in result.stderr
    assert wired.status is None


def hook_command(container, pid):
    [hook] = json.loads((container.bundle / "config.json").read_text())["hooks"]["createRuntime"]
    return container.lab.run(*hook["args"], input=json.dumps({"id": container.id, "pid": pid}))


def test_the_hosts_network_is_never_touched(container):
    container.set_policy('network.unreachable = "192.0.2.0/24"')
    container.words("true")
    assert "is in the host's network namespace" in refusal(hook_command(container, 1))
    specs.without_namespace(container.spec, "network")
    container.words("true")
    assert "192.0.2.0" not in container.lab.output("ip", "rule")


def test_a_hook_keeps_only_the_capabilities_that_it_names(labs):
    program = (
        "from ociwrap_hooks.privileges import keep_only; import subprocess; keep_only('NET_ADMIN');"
        "print(open('/proc/self/status').read(), flush=True);"
        "subprocess.run(['cat', '/proc/self/status'])"
    )
    lines = labs("host").output(sys.executable, "-c", program).splitlines()
    shown = [
        int(line.split()[1], 16)
        for line in lines
        if line.startswith(("CapPrm", "CapEff", "CapBnd"))
    ]
    assert shown == [1 << 12] * 6
