"""What authors and operators get to see."""

import json
import re

import yaml

from integration.lab.components import PROMETHEUS, need
from integration.lab.containerd import CUDA_IMAGE
from integration.lab.fleet import CHART
from integration.rollout.common import (
    FUSE,
    events,
    hashes,
    remove,
    start,
    who,
)


def test_authors_are_told(enforcing):
    secret = {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "GPU-5ec4e7"}]}
    container = FUSE["container"] | secret | {"image": CUDA_IMAGE}
    container |= {"resources": {"limits": {"memory": "1Gi"}}}
    pod = start(enforcing, enforcing.nodes[0], "told", **FUSE | {"container": container})
    told = events(pod, "DeviceRemoved", "GPURequestIgnored", "LimitLowered")
    assert re.match(r"container main: .*/dev/fuse.*to allow: devices\.", told["DeviceRemoved"])
    assert "lowered memory to 256m" in told["LimitLowered"]
    assert "nvidia.com/gpu" in told["GPURequestIgnored"] and "5ec4e7" not in str(told)
    assert "GPURequestIgnored" in pod.kubectl("describe", "pod", pod.name)
    remove(pod)


def test_the_nodes_commands_work_in_the_agents_pod(enforcing):
    who(enforcing, node := enforcing.nodes[1])
    name = enforcing.agents()[node.name]["metadata"]["name"]
    command = "-n", "kube-system", "exec", name, "--", "ociwrap"
    assert "judged" in enforcing.kubectl(*command, "policy", "show")
    assert "force.env" in enforcing.kubectl(*command, "audit", "--pod", "who-*")


def scrape_job_for(monitor, kubeconfig):
    """A stand-in for the Prometheus Operator, which neither Debian nor conda-forge has."""
    [endpoint], [(label, text)] = (
        monitor["podMetricsEndpoints"],
        monitor["selector"]["matchLabels"].items(),
    )
    selectors = [{"role": "pod", "label": f"{label}={text}"}]
    relabelings = [
        {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in one.items()}
        for one in endpoint["relabelings"]
    ]
    return {
        "job_name": "kube-system/ociwrap",
        "honor_labels": endpoint["honorLabels"],
        "kubernetes_sd_configs": [
            {"role": "pod", "kubeconfig_file": str(kubeconfig), "selectors": selectors}
        ],
        "relabel_configs": relabelings,
    }


def test_prometheus_sees_the_fleet_and_a_quiet_agent_writes_nothing(enforcing):
    fleet, lab = enforcing, enforcing.lab
    refused = start(fleet, fleet.nodes[0], "seen", "watched", hostPID=True)
    flags = "--set=image.repository=a,podMonitor.enabled=true", "--kube-version=1.34.0"
    text = fleet.helm("template", CHART, *flags, "--show-only=templates/monitoring.yaml").stdout
    job = scrape_job_for(next(yaml.safe_load_all(text))["spec"], fleet.kubeconfig)
    rules = [str(CHART / "files/alerts.yaml")]
    every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = {"global": every, "scrape_configs": [job], "rule_files": rules}
    (lab.work / "prometheus.yaml").write_text(yaml.dump(config))
    flags = "--config.file=prometheus.yaml", "--storage.tsdb.path=/var/lib/prometheus"
    lab.start("prometheus", need(PROMETHEUS), *flags, "--web.listen-address=127.0.0.1:9090")

    def query(expression):
        promtool = PROMETHEUS.with_name("promtool"), "query", "instant", "--format=json"
        found = lab.wait_for(
            expression,
            lambda: json.loads(
                lab.run(*promtool, "http://127.0.0.1:9090", expression).stdout or "[]"
            ),
        )
        return [(one["metric"], float(one["value"][1])) for one in found]

    query("sum(ociwrap_enforcing) == 2")
    assert query("sum by (hash) (ociwrap_policy_info)") == [({"hash": hashes(fleet)[0]}, 2)]
    [(labels, _)] = query('ociwrap_decisions_total{namespace="watched", verdict="refuse"}')
    assert (labels["rule"], labels["node"]) == ("gates.host-pid", fleet.nodes[0].name)
    remove(refused)
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        query(re.sub(r"\$__\w+", "1m", target["expr"]).removesuffix(" > 0"))

    def writes(node):
        return {k: v for k, v in node.metrics().items() if "api_requests" in k and "GET" not in k}

    before = list(map(writes, fleet.nodes))
    for _ in range(8):
        passed = query("max(ociwrap_last_check_timestamp_seconds)")[0][1]
        query(f"min(ociwrap_last_check_timestamp_seconds) > {passed}")
    assert list(map(writes, fleet.nodes)) == before
    assert query("max(process_resident_memory_bytes)")[0][1] < 80e6
