"""When ociwrap's own hooks are injected, and with what. integration/ runs them."""

import json
import sys

import pytest

from ociwrap.host.machine import Machine
from ociwrap.judge.run import judge_config
from ociwrap.policy.loader import BrokenPolicy
from tests.support import specs
from tests.support.findings import everything
from tests.support.stand_in_host import CGROUP_FILES, HOST_PID

MTU = "network.mtu = 1400"


def options(decision):
    [hook] = decision.spec["hooks"]["createRuntime"]
    return json.loads(hook["args"][-1])


def test_a_hook_is_isolated_and_bounded(load, tmp_path):
    policy, config = load(MTU + "\ngates.allow-hooks = []"), json.dumps(specs.plain()).encode()
    [hook] = judge_config(config, "", policy, Machine(str(tmp_path))).spec["hooks"]["createRuntime"]
    assert (hook["path"], hook["args"][1:3], hook["timeout"]) == (sys.executable, ["-I", "-S"], 60)
    assert [entry.partition("=")[0] for entry in hook["env"]] == ["PATH", "LC_ALL"]


def test_values_as_people_type_them(judge):
    policy = '[network]\negress-rate = "1.5 Mbit/s"\nunreachable = ["192.0.2.1", "2001:DB8::/32"]'
    assert options(judge(specs.plain(), policy)) == {
        "egress-rate": 1_500_000,
        "unreachable": ["192.0.2.1/32", "2001:db8::/32"],
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('network.egress-rate = "10MB"', "not a rate in bits"),
        ('network.unreachable = "192.0.2.1/24"', 'write "192.0.2.0/24"'),
        ('cgroup.cpu-burst = "1m"', "is not a time"),
    ],
)
def test_what_is_ambiguous_is_a_fault(load, line, cause):
    with pytest.raises(BrokenPolicy, match=cause):
        load(line)


def test_a_pods_network_is_set_up_once_with_its_sandbox(judge):
    sandbox = specs.pod("plain-sandbox")
    sandbox["linux"]["namespaces"][-1]["path"] = "/etc/hosts"  # any file that is not the host's
    assert everything(judge(sandbox, MTU + "\ncgroup.cpu-idle = true")) == ["network.hook"]
    assert everything(judge(specs.pod(), MTU)) == []
    assert everything(judge(specs.with_capability(specs.pod(), "CAP_NET_ADMIN"), MTU)) == [
        "network.undoable"
    ]


def test_a_network_that_is_not_the_containers_own_is_left(judge):
    joined = specs.plain()
    joined["linux"]["namespaces"][-1]["path"] = f"/proc/{HOST_PID}/ns/net"
    for spec in (joined, specs.pod("hostnetwork-sandbox")):
        assert everything(judge(spec, MTU)) == ["capabilities.net-raw", "network.skipped"]


def test_on_v1_no_hook_is_injected_for_what_only_v2_has(judge):
    decision = judge(specs.plain(), 'cgroup.memory-high = "1g"', cgroups=CGROUP_FILES[1])
    assert everything(decision) == ["cgroup.ignored"]


def test_the_burst_fits_the_quota_and_an_idle_cgroup_has_no_shares(judge):
    spec = specs.with_resources(specs.plain(), cpu={"quota": 5000, "shares": 2})
    decision = judge(spec, 'cgroup = { cpu-burst = "1s", cpu-idle = true }')
    assert options(decision) == {"cpu-idle": True, "cpu-burst": 5000}
    assert specs.resources(decision.spec) == {"cpu": {"quota": 5000}}
