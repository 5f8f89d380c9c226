"""An operator's way through docs/kubernetes.md, on two nodes, with real Helm and Prometheus.

The tests share one cluster. Each first rolls out what it needs, if that is not there.
"""

import json
import re
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack

import pytest
import yaml

from integration.lab.components import BUILD, PROMETHEUS, need
from integration.lab.containerd import CUDA_IMAGE
from integration.lab.containerd import IMAGE as BUSYBOX
from integration.lab.fleet import CHART, CONFIG, PREFIX, RESTART, Fleet
from release.archive import IMAGE
from tests.support.programs import OCIWRAP

CA = "\ufeffnot a real certificate\r\n"
POLICY = """\
exempt-namespaces = []
force.env.WHO = "judged"
ceilings.memory = "256m"
defaults.mounts = ["/etc/ociwrap/files/ca.crt:/etc/ca.crt:ro"]
"""
USUAL = {
    "policy": POLICY,
    "files": {"ca.crt": CA},
    "default": True,
    "taint": {"enabled": True},
    "acceptRefusalsIn": ["debug-*"],
    "requireIn": {"labels": {"tenant": "yes"}},
}
FUSE = {
    "container": {"volumeMounts": [{"name": "fuse", "mountPath": "/dev/fuse"}]},
    "volumes": [{"name": "fuse", "hostPath": {"path": "/dev/fuse"}}],
}
AGENTS = "-n", "kube-system", "-l", "app.kubernetes.io/name=ociwrap"


@pytest.fixture(scope="module")
def fleet(built, rootfs):
    with ExitStack() as stack:
        fleet = Fleet(stack, rootfs)
        for node in fleet.nodes:
            node.engine.load(built[1])
        yield fleet


@pytest.fixture
def enforcing(fleet):
    fleet.roll_out(**USUAL)
    return fleet


def start(fleet, node, name, namespace="team", container=None, **fields):
    """Start a pod that names no class."""
    fields = {"nodeName": node.name, "runtimeClassName": None, **fields}
    return fleet.start_pod(name, container or {}, namespace, **fields)


def who(fleet, node, **fields):
    command = {"command": ["sh", "-c", "echo $WHO"]}
    return start(fleet, node, f"who-{time.time_ns()}", container=command, **fields).output().strip()


def remove(*pods):
    for pod in pods:
        pod.kubectl("delete", "pod", pod.name)


def events(pod, *reasons):
    """Wait for ociwrap's Events of these reasons, and return all of its Events on the pod."""
    uid = json.loads(pod.kubectl("get", "pod", pod.name, "-o", "json"))["metadata"]["uid"]
    selector = f"--field-selector=involvedObject.uid={uid},type=Warning,source=ociwrap"

    def attempt():
        found = pod.cluster.get("events", "-n", pod.namespace, selector)["items"]
        return {event["reason"] for event in found} >= set(reasons) and found

    found = pod.cluster.lab.wait_for(f"{reasons} on {pod.name}", attempt)
    assert sorted(event["reason"] for event in found) == sorted(reasons)
    return {event["reason"]: event["message"] for event in found}


def hashes(fleet):
    return [fleet.said_of(node).get("ociwrap.policy") for node in fleet.nodes]


def restart_agent(fleet, node):
    fleet.kubectl(
        "-n", "kube-system", "delete", "pod", fleet.agents()[node.name]["metadata"]["name"]
    )


def test_an_earlier_release_is_upgraded(fleet, built, released, tmp_path):
    source, old_image = BUILD / "released/source", "localhost/ociwrap:released"
    if not (source / ".build").is_symlink():
        (source / ".build").symlink_to(BUILD)
    command = released.with_name("python"), "-m", "release.archive", tmp_path
    image = subprocess.check_output(command, cwd=source, text=True).split()[-1]
    for node in fleet.nodes:
        node.engine.load(image)
        node.engine.ctr("images", "tag", IMAGE, old_image).check_returncode()
        node.engine.load(built[1])
    first = fleet.nodes[0]
    text = f'runtime = "{first.engine.runc}"\nforce.env.WHO = "old"\n'
    (policy := tmp_path / "policy.toml").write_text(text)
    flags = f"--policy={policy}", f"--prefix={PREFIX}", f"--config={CONFIG}", "--require-in=team"
    flags += f"--restart-command={RESTART}", f"--image={old_image}"
    manifests = fleet.lab.output(released, "install", "kubernetes", *flags)
    fleet.kubectl("apply", "-f", "-", input=manifests)
    fleet.await_rollout()
    pod = fleet.start_pod("old", {}, "team", nodeName=None)
    assert pod.exec("echo $WHO") == "old\n"

    # With only its image changed, the new agent has the old flags and rights.
    fleet.kubectl("-n", "kube-system", "set", "image", "daemonset/ociwrap", f"agent={IMAGE}")
    fleet.await_rollout()
    assert [fleet.said_of(node)["ociwrap.status"] for node in fleet.nodes] == ["enforcing"] * 2

    required = {"namespaces": ["team"]}
    fleet.roll_out("--take-ownership", "--force-conflicts", policy=text, requireIn=required)
    for node in fleet.nodes:
        said = fleet.await_status(node, "enforcing", "for pods of the class ociwrap")
        assert said["ociwrap"] == "ready" and "not judged" not in said["message"]
        assert who(fleet, node, runtimeClassName="ociwrap") == "old"
    assert pod.exec("echo $WHO") == "old\n"
    assert pod.status["containerStatuses"][0]["restartCount"] == 0
    remove(pod)


def test_uninstall_leaves_nothing_that_judges_or_says_so(fleet):
    if fleet.helm("status", "ociwrap").returncode:
        fleet.roll_out(**USUAL)
    result = fleet.helm("uninstall", "ociwrap", "--wait")
    assert result.returncode == 0, result.stderr + fleet.lab.log_tails()
    for node in fleet.nodes:
        assert fleet.said_of(node) == {} and who(fleet, node, namespace="default") == ""
        assert tomllib.loads(node.engine.config.read_text()) == tomllib.loads(node.stock_config)
    kinds = (
        "daemonsets,jobs,serviceaccounts,clusterroles,validatingadmissionpolicies,runtimeclasses"
    )
    assert "ociwrap" not in fleet.kubectl("get", kinds, "-A")


def test_from_audit_mode_to_enforcing(fleet):
    first, second = fleet.nodes
    fleet.kubectl("taint", "node", first.name, "ociwrap/ociwrap:NoSchedule")  # as a new node is
    audited = USUAL | {"policy": 'mode = "audit"\n' + POLICY, "acceptRefusalsIn": []}
    fleet.roll_out(**audited)
    for node in fleet.nodes:
        said = fleet.await_status(node, "auditing")
        assert (said["ociwrap"], said["status"], "taints" in said) == ("ready", "False", False)
    profiler = start(fleet, first, "profiler", "debug-a", hostPID=True)
    mounter = start(fleet, second, "mounter", **FUSE)
    told = events(profiler, "WouldBeRefused")["WouldBeRefused"]
    assert "the pod: " in told and "(to allow: gates.host-pid = true)" in told
    assert "/dev/fuse" in events(mounter, "WouldBeChanged")["WouldBeChanged"]

    logs = fleet.kubectl("logs", *AGENTS, "--tail=-1", "--prefix")

    def audit(*flags):
        result = fleet.lab.run(OCIWRAP, "audit", "--file", "-", *flags, input=logs)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    lines = map(json.loads, audit("--format=json", "--since=10m", "--pod=[pm]*er").splitlines())
    assert {(one["node"], one["pod"]) for one in lines} == {
        (first.name, "profiler"),
        (second.name, "mounter"),
    }
    rules = audit("--suggest", "--pod=mounter", "--pod=profiler")
    assert "# gates.host-pid = true" in rules

    # The profiler's rule is only a comment, so its node stops the rollout.
    enforced = audited | {"policy": POLICY + rules}
    fleet.upgrade(**enforced)
    fleet.await_status(first, "auditing", "would refuse running pods: debug-a/profiler (gates.host")
    fleet.roll_out(**enforced | {"acceptRefusalsIn": ["debug-*"]})
    assert [fleet.await_status(node, "enforcing")["status"] for node in fleet.nodes] == ["True"] * 2
    assert start(fleet, first, "again", **FUSE).exec("probe open rw /dev/fuse") == "ok\n"
    refused = start(fleet, second, "refused", "debug-a", hostPID=True)
    assert "[gates.host-pid]" in refused.warning_event()
    fleet.kubectl("delete", "pods", "--all", "-n", "team")
    remove(profiler, refused)


def test_a_bad_policy_stops_at_the_first_node_and_is_rolled_back(enforcing):
    fleet, good = enforcing, hashes(enforcing)
    before = {name: pod["metadata"]["uid"] for name, pod in fleet.agents().items()}
    bad = POLICY.replace("judged", "bad") + 'defaults.seccomp = "/etc/ociwrap/files/absent.json"'
    fleet.upgrade(**USUAL | {"policy": bad, "files": {"ca.crt": "bad"}})

    def rejecting():
        return [n for n in fleet.nodes if "is not activated" in fleet.said_of(n)["message"]]

    [stopped] = fleet.lab.wait_for("a node to reject it", rejecting)
    [spared] = (node for node in fleet.nodes if node is not stopped)
    probe = "--field-selector=reason=Unhealthy", "-n", "kube-system"
    fleet.lab.wait_for("the cause", lambda: "absent.json" in fleet.kubectl("get", "events", *probe))
    assert stopped.metrics()["ociwrap_policy_rejected"] == 1
    for node in fleet.nodes:
        assert who(fleet, node) == "judged"
        assert (node.lab.etc / "files/ca.crt").read_bytes() == CA.encode()
    assert fleet.agents()[spared.name]["metadata"]["uid"] == before[spared.name]
    assert hashes(fleet) == good and rejecting() == [stopped]

    fleet.helm("rollback", "ociwrap").check_returncode()
    fleet.await_rollout()
    fleet.lab.wait_for("the node to be content", lambda: not rejecting())
    assert hashes(fleet) == good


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


def test_the_class_is_required_by_label_and_an_agent_has_only_its_own_node(enforcing):
    enforcing.make_namespace("labelled", {"tenant": "yes"})
    with pytest.raises(RuntimeError, match="must set runtimeClassName: ociwrap"):
        start(enforcing, enforcing.nodes[0], "classless", "labelled")
    own, other = (node.name for node in enforcing.nodes)
    pod = (
        "--bound-object-kind=Pod",
        f"--bound-object-name={enforcing.agents()[own]['metadata']['name']}",
    )
    token = enforcing.kubectl("-n", "kube-system", "create", "token", "ociwrap", *pod).strip()
    config = json.loads(enforcing.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    (path := enforcing.lab.work / "agent.kubeconfig").write_text(json.dumps(config))

    def patch(node, resource="Node"):
        script = f"""if True:  # kubectl would read the Node first, which the account may not
            from lightkube import Client, KubeConfig
            from lightkube.resources.core_v1 import Node
            change = {{"metadata": {{"annotations": {{"a": "b"}}}}}}
            client = Client(KubeConfig.from_file("{path}"), trust_env=False)
            client.patch({resource}, "{node}", change)
        """
        return enforcing.lab.run(sys.executable, "-c", script).stderr

    assert patch(own) == ""
    assert "only its own Node" in patch(other) and "only its own Node" in patch(
        other, "Node.Status"
    )


def test_a_regenerated_config_is_healed_whatever_runs(enforcing):
    fleet, node = enforcing, enforcing.nodes[0]
    node.set_restart("echo >>/run/attempts; echo the unit is masked >&2; exit 1")
    node.regenerate_config()
    said = fleet.await_status(node, "no-handler", "the unit is masked")
    assert (said["status"], said["taints"], said.get("ociwrap")) == (
        "False",
        ["ociwrap/ociwrap"],
        None,
    )
    assert node.metrics()["ociwrap_enforcing"] == 0
    assert node.metrics()['ociwrap_repairs_total{part="engine"}'] == 1
    intruder = start(fleet, node, "intruder", hostPID=True)
    assert intruder.exec("echo [$WHO]") == "[]\n"

    # The next agent knows of the failed restarts, and goes on waiting.
    restart_agent(fleet, node)
    fleet.await_status(node, "no-handler", "the next restart is at")
    node.set_restart(node.engine.restart_command)
    said = fleet.await_status(node, "enforcing", "not judged: 1, in team/intruder")
    assert said["ociwrap"] == "ready" and "taints" not in said
    assert node.metrics()["ociwrap_unjudged_containers"] == 1
    assert node.lab.path("/run/attempts").read_text().count("\n") <= 3
    assert who(fleet, node) == "judged"
    remove(intruder)
    node.lab.wait_for("the count", lambda: "not judged" not in fleet.said_of(node)["message"])


@pytest.mark.parametrize(
    "damage",
    [
        "echo 'mode = \"off\"' >/etc/ociwrap/policy.toml",
        "rm -r /etc/ociwrap/*; mkdir /etc/ociwrap/policy.toml",
        "echo other >/etc/ociwrap/files/ca.crt",
        f"rm -r {PREFIX}",
        f"cd {PREFIX}/releases/*/lib/*/site-packages/ociwrap && truncate -s 0 __pycache__/entry*",
    ],
    ids=["mode-off", "no-policy", "other-file", "no-program", "damaged-program"],
)
def test_drift_is_repaired(enforcing, damage):
    node, part = enforcing.nodes[1], "program" if PREFIX in damage else "policy"
    series, starts = f'ociwrap_repairs_total{{part="{part}"}}', node.engine.starts
    before = node.metrics()[series]
    node.lab.output("sh", "-c", damage)
    node.lab.wait_for("the repair", lambda: node.metrics()[series] > before)
    enforcing.await_status(node, "enforcing")
    assert who(enforcing, node) == "judged" and node.engine.starts == starts
    assert (node.lab.etc / "files/ca.crt").read_bytes() == CA.encode()


def test_a_container_that_started_under_a_changed_policy_is_reported(enforcing):
    node = enforcing.nodes[1]
    node.signal_agent("STOP")
    (node.lab.etc / "policy.toml").write_text('mode = "off"')
    pod = start(enforcing, node, "lucky")
    pod.wait_for_phase("Running")
    node.signal_agent("CONT")
    enforcing.await_status(node, "enforcing", "not judged: 1, in team/lucky")
    remove(pod)


@pytest.mark.parametrize("text", ["not TOML", 'exempt-namespaces = []\nruntime = "/absent"'])
def test_the_agent_starts_under_a_policy_that_stops_all_else(enforcing, text):
    node = enforcing.nodes[0]
    node.signal_agent("STOP")
    (node.lab.etc / "policy.toml").write_text(text)
    node.lab.path(f"{PREFIX}/agents/policy/state.json").write_text("{")
    tenant = start(enforcing, node, "ociwrap-12345", container={"name": "agent"})
    assert "ociwrap: " in tenant.warning_event()
    name = enforcing.agents()[node.name]["metadata"]["name"]
    enforcing.kubectl("-n", "kube-system", "delete", "pod", name, "--grace-period=1")
    node.lab.wait_for("the repair", lambda: (node.lab.etc / "policy.toml").read_text() == POLICY)
    enforcing.await_rollout()
    enforcing.kubectl("delete", "pod,events", "--all", "-n", "team")


def test_without_its_api_server_a_node_heals_and_later_catches_up(enforcing):
    fleet, node = enforcing, enforcing.nodes[1]
    waits = {"command": ["sh", "-c", "touch /sign/up; until [ -e /sign/go ]; do sleep 1; done"]}
    waits["volumeMounts"] = [{"name": "sign", "mountPath": "/sign"}]
    gate = {"name": "gate", "image": BUSYBOX} | waits
    volume = {"name": "sign", "hostPath": {"path": "/run/sign", "type": "DirectoryOrCreate"}}
    fields = {"volumes": [volume], "initContainers": [gate], "automountServiceAccountToken": False}
    pod = start(fleet, node, "offline", container={"image": CUDA_IMAGE}, **fields)
    node.lab.wait_for("its first container", node.lab.path("/run/sign/up").exists)
    node.set_link("down")
    try:
        fleet.kubectl("label", "node", node.name, "ociwrap/ociwrap.status=off", "--overwrite")
        starts = node.engine.starts
        node.regenerate_config()
        node.lab.wait_for("the agent's restart", lambda: node.engine.starts == starts + 2)
        node.lab.wait_for("it to enforce", lambda: node.metrics()["ociwrap_enforcing"] == 1)
        node.lab.path("/run/sign/go").touch()
        series = (
            'ociwrap_decisions_total{namespace="team",rule="nvidia.request-ignored",verdict="warn"}'
        )
        node.lab.wait_for("the container", lambda: series in node.metrics())
    finally:
        node.set_link("up")
    fleet.await_status(node, "enforcing")
    events(pod, "GPURequestIgnored", "LimitLowered")
    remove(pod)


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
    job = scrape_job_for(yaml.safe_load(text)["spec"], fleet.kubeconfig)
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


@pytest.mark.parametrize(
    ("values", "cause"),
    [({"policy": None}, "would replace yours"), ({"handler": "other"}, "uninstall first")],
)
def test_a_slip_that_would_change_the_nodes_in_silence_is_refused(enforcing, values, cause):
    with pytest.raises(AssertionError, match=cause):
        enforcing.upgrade(**USUAL | values)


def test_a_second_release_shares_the_nodes_but_not_the_default(enforcing):
    fleet, node = enforcing, enforcing.nodes[1]
    values = f"image.repository={IMAGE.partition(':')[0]},prefix={PREFIX},restartCommand={RESTART}"
    values += f",handler=second,default=true,nodeSelector.kubernetes\\.io/hostname={node.name}"
    policy = '--set=policy=force.env.WHO = "second"'
    fleet.helm("install", "second", CHART, f"--set={values}", policy).check_returncode()
    node.lab.wait_for("its label", lambda: fleet.said_of(node).get("second.status") == "enforcing")
    assert "only one release can have default" in fleet.kubectl("describe", "node", node.name)
    assert (who(fleet, node), who(fleet, node, runtimeClassName="second")) == ("judged", "second")
    fleet.helm("uninstall", "second").check_returncode()
    assert "second" not in fleet.said_of(node) and who(fleet, node) == "judged"


def test_a_node_that_loses_its_agent_no_longer_says_enforcing(enforcing):
    kept, left = enforcing.nodes
    enforcing.upgrade(**USUAL | {"nodeSelector": {"kubernetes.io/hostname": kept.name}})
    said = enforcing.await_status(left, "no-agent")
    assert (said["status"], said["ociwrap"], "taints" in said) == ("Unknown", "ready", False)
    assert who(enforcing, left) == "judged"


def test_the_default_is_given_up_and_the_agent_gets_a_class_of_its_own(enforcing):
    fleet, node = enforcing, enforcing.nodes[0]
    fleet.roll_out(**USUAL | {"default": False, "agentHandler": "runc", "maxUnavailable": 2})
    for one in fleet.nodes:
        fleet.await_status(one, "enforcing", "for pods of the class ociwrap")
        assert (who(fleet, one), who(fleet, one, runtimeClassName="ociwrap")) == ("", "judged")
    with pytest.raises(RuntimeError, match="is only for ociwrap's agent"):
        who(fleet, node, runtimeClassName="ociwrap.agent-runc")
