"""Pods, through a real API server, kubelet and containerd."""

import json

from integration.lab import varied_pods
from integration.lab.containerd import CUDA_IMAGE, IMAGE
from tests.support.programs import OCIWRAP
from tests.support.stand_in_driver import BY_VARIABLE, CUDA_VERSION, GPUS

PRIVILEGED = {"securityContext": {"privileged": True}}


def running(script):
    return {"command": ["sh", "-c", script]}


def host_paths(container, paths):
    """The arguments of start_pod for a container with hostPath volumes, by mount path."""
    mounts = [{"name": f"v{index}", "mountPath": path} for index, path in enumerate(paths)]
    volumes = [{"name": m["name"], "hostPath": {"path": paths[m["mountPath"]]}} for m in mounts]
    return {"container": container | {"volumeMounts": mounts}, "volumes": volumes}


def test_a_pod_is_rewritten_and_one_without_the_class_is_untouched(cluster, node_policy):
    node_policy.write_text('defaults.env.TZ = "UTC"\ndevices.allow-bind = "/dev/fuse"')
    pod = host_paths(
        running('echo "[$TZ]"; probe open rw /dev/fuse /dev/kmsg'),
        {"/dev/fuse": "/dev/fuse", "/dev/kmsg": "/dev/kmsg"},
    )
    wrapped = cluster.start_pod("wrapped", **pod)
    bare = cluster.start_pod("bare", **pod, runtimeClassName=None)
    assert wrapped.output().split() == ["[UTC]", "ok", "ENOENT"]
    assert bare.output().split() == ["[]", "EPERM", "EPERM"]


def test_a_refused_container_has_the_reason_in_its_events(cluster):
    event = cluster.start_pod("privileged", PRIVILEGED).warning_event()
    assert "ociwrap: refused by policy default: [gates.privileged]" in event
    assert "(to allow: gates.privileged = true)" in event


def test_a_refused_sandbox_has_the_reason_in_its_events(cluster):
    pod = cluster.start_pod("host-pid", {}, hostPID=True)
    assert "[gates.host-pid] linux.namespaces: shares the host's PID" in pod.warning_event()
    pod.kubectl("delete", "pod", pod.name, "--wait=false")


def test_a_rule_opens_a_gate_for_one_container_of_one_namespace(cluster, node_policy):
    node_policy.write_text("""
        [[rule]]
        name = "agents"
        match = { namespace = "ops", container = "agent" }
        gates.host-pid = true
    """)
    script = running("pidof kubelet | wc -w")
    agent = cluster.start_pod("agent", script | {"name": "agent"}, "ops", hostPID=True)
    other = cluster.start_pod("other", script, "ops", hostPID=True)
    assert agent.output() == "1\n"
    assert "[gates.host-pid] linux.namespaces[0].path" in other.warning_event()


def test_kube_system_is_exempt(cluster):
    pod = cluster.start_pod("exempt", running("probe open r /dev/kmsg") | PRIVILEGED, "kube-system")
    assert pod.output() == "ok\n"


def test_a_handlers_name_picks_its_policy(cluster):
    volumes = host_paths({}, {"/dev/kmsg": "/dev/kmsg"})
    pod = cluster.start_pod("knative", **volumes, runtimeClassName="ociwrap-knative")
    assert "refused by policy knative: [devices.bind]" in pod.warning_event()


def test_where_no_allocation_is_required_a_host_path_asks_and_the_image_does_not(
    cluster, node_policy, driver
):
    node_policy.write_text(driver.policy)
    container = running("echo /dev/nvidia[0-9]; probe cuda; true") | {"image": CUDA_IMAGE}
    marker = {f"/var/run/nvidia-container-devices/{GPUS[0].uuid}": "/dev/null"}
    allocated = cluster.start_pod("allocated", **host_paths(container, marker))
    unallocated = cluster.start_pod("unallocated", container)
    assert allocated.output() == f"/dev/nvidia3\nlibcuda.so.1 loaded, version {CUDA_VERSION}\n"
    assert unallocated.output().startswith("/dev/nvidia[0-9]\nlibcuda.so.1: cannot open")


def test_exec_and_probes_get_the_edits_even_once_the_policy_is_broken(cluster, node_policy):
    node_policy.write_text("""
        [force]
        env.TZ = "UTC"
        drop-capabilities = "ALL"
        no-new-privileges = true
    """)
    probe = {"exec": {"command": ["sh", "-c", '[ "$TZ" = UTC ] && echo >>/tmp/probes']}}
    pod = cluster.start_pod("exec", {"readinessProbe": probe | {"periodSeconds": 1}})
    pod.kubectl("wait", "--for=condition=Ready", "--timeout=120s", f"pod/{pod.name}")
    node_policy.write_text("[broken")
    script = "rm /tmp/probes; echo $TZ; grep -e CapBnd -e NoNewPrivs /proc/self/status"
    assert pod.exec(script).split() == ["UTC", "CapBnd:", "0" * 16, "NoNewPrivs:", "1"]
    cluster.lab.wait_for("another probe", lambda: pod.exec("ls /tmp"))
    pod.kubectl("delete", "pod", pod.name, "--wait=false")

    lines = cluster.lab.path("/var/log/ociwrap/audit.jsonl").read_text().splitlines()
    logged = [line for line in map(json.loads, lines) if line["pod"] == "exec"]
    assert {(line["verb"], line["container"]) for line in logged} == {
        ("create", "main"),
        ("exec", "main"),
    }


def test_a_resize_undoes_neither_a_forced_value_nor_a_ceiling(cluster, node_policy):
    node_policy.write_text('force.resources.memory = "64Mi"\nceilings.cpus = 0.3')
    resources = {"limits": {"cpu": "200m", "memory": "128Mi"}}
    pod = cluster.start_pod("resize", {"resources": resources})
    files = (
        "memory.max cpu.max"
        if cluster.lab.is_cgroup_v2
        else "memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us"
    )

    def limits():
        return [int(word) for word in pod.exec(f"cd /sys/fs/cgroup; cat {files}").split()[:2]]

    assert limits() == [64 << 20, 20000]
    resized = {
        "name": "main",
        "resources": {key: {"cpu": "500m"} for key in ("limits", "requests")},
    }
    patch = json.dumps({"spec": {"containers": [resized]}})
    pod.kubectl("patch", "pod", pod.name, "--subresource=resize", "--patch", patch)
    cluster.lab.wait_for("the resize", lambda: limits()[1] != 20000)
    assert limits() == [64 << 20, 30000]


def test_a_pods_shm_and_sysctls(cluster, node_policy):
    node_policy.write_text("""
        defaults.shm-size = "96m"
        defaults.sysctls = ["net.core.somaxconn=77", "net.ipv4.ip_unprivileged_port_start=77"]
        force.sysctls.kernel.shmmni = 77
    """)
    script = """
        cd /proc/sys; cat net/core/somaxconn net/ipv4/ip_unprivileged_port_start kernel/shmmni
        df -m /dev/shm | awk 'END { print $2 }'
    """
    own = {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "5"}]}
    pod = cluster.start_pod("shm", running(script), securityContext=own)
    assert pod.output().split() == ["77", "5", "77", "96"]


def test_host_network_is_told_from_a_pods_own_by_inode(cluster, node_policy):
    node_policy.write_text(
        '[[rule]]\nname = "r"\nmatch.container = "main"\ngates.host-network = false'
    )
    own = cluster.start_pod("own-network", running("echo ran"))
    shared = cluster.start_pod("host-network", {}, hostNetwork=True)
    assert own.output() == "ran\n"
    assert "[gates.host-network] linux.namespaces[4].path" in shared.warning_event()


def test_a_sub_path_does_not_get_round_the_bind_lists(cluster, node_policy):
    node_policy.write_text('gates.allow-rw-binds = "/run/allowed"')
    cluster.lab.output("mkdir", "-p", "/run/allowed", "/run/forbidden")
    pods = {}
    for name in ("allowed", "forbidden"):
        arguments = host_paths(running("echo ran"), {"/m": "/run"})
        arguments["container"]["volumeMounts"][0]["subPath"] = name
        pods[name] = cluster.start_pod(f"sub-path-{name}", **arguments)
    assert pods["allowed"].output() == "ran\n"
    assert "binds the host's /run/forbidden writable" in pods["forbidden"].warning_event()


def test_a_serving_pod_runs_under_the_knative_policy(cluster):
    container = running("echo $PORT >/tmp/port; cat /tmp/port") | {
        "name": "user-container",
        "env": [{"name": "PORT", "value": "8080"}],
        "securityContext": {"readOnlyRootFilesystem": True},
    }
    assert (
        cluster.start_pod("serving", container, runtimeClassName="ociwrap-knative").output()
        == "8080\n"
    )


def test_the_variable_strategy_for_the_namespace_that_may_use_it(cluster, node_policy, driver):
    rule = '[[rule]]\nname = "r"\nmatch.namespace = "gpu"\nnvidia.max-gpus = 1\n'
    node_policy.write_text(driver.roots + rule + BY_VARIABLE)
    container = running("echo /dev/nvidia[0-9]; probe cuda; true") | {"image": CUDA_IMAGE}
    allocated = container | {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": GPUS[2].uuid}]}
    trusted = cluster.start_pod("trusted", allocated, "gpu")
    greedy = cluster.start_pod("greedy", container, "gpu")
    elsewhere = cluster.start_pod("elsewhere", allocated)
    assert trusted.output() == f"/dev/nvidia1\nlibcuda.so.1 loaded, version {CUDA_VERSION}\n"
    assert "[nvidia.too-many]" in greedy.warning_event()
    assert elsewhere.output().startswith("/dev/nvidia[0-9]\n")


def test_a_running_pod_is_inspected_and_changed(cluster, node_policy):
    node_policy.write_text("""
        devices.allow = "/dev/fuse"
        network = { mtu = 1280, unreachable = "203.0.113.0/24" }
    """)
    pod = cluster.start_pod("live", {})
    assert pod.exec("cat /sys/class/net/eth0/mtu") == "1280\n"
    assert "unreachable" in pod.exec("nc 203.0.113.1 9 2>&1; true")
    name = pod.status["containerStatuses"][0]["containerID"].partition("//")[2][:13]

    def ociwrap(*arguments):
        return cluster.lab.output(OCIWRAP, *arguments, "--root", "/run/containerd/runc/k8s.io")

    ociwrap("device", "add", name, "/dev/fuse")
    ociwrap("tune", name, "pids-limit=33")
    assert pod.exec("probe open rw /dev/fuse") == "ok\n"
    report = json.loads(ociwrap("inspect", name, "--format=json"))
    assert (report["pod"], report["unreachable"]) == ("live", ["203.0.113.0/24"])
    assert f"{pod.status['podIP']}/24" in report["interfaces"][0]["addresses"]
    assert [(found["what"], found["live"]) for found in report["drift"]] == [("pids.max", "33")]


def test_a_node_exporter_starts_and_cannot_write_a_cgroup(cluster, node_policy):
    node_policy.write_text('gates.allow-system-binds = "/:ro"')
    procs = f"sys/fs/cgroup/{'' if cluster.lab.is_cgroup_v2 else 'devices/'}cgroup.procs"
    script = "; ".join(f"probe open {mode} /host/{procs} /host/root/{procs}" for mode in "rw")
    arguments = host_paths(running(script), {"/host/sys": "/sys", "/host/root": "/"})
    for mount in arguments["container"]["volumeMounts"]:
        mount |= {"readOnly": True, "mountPropagation": "HostToContainer"}
    assert cluster.start_pod("exporter", **arguments).output().split() == [
        "ok",
        "ok",
        "EROFS",
        "EROFS",
    ]


def test_a_refusal_in_the_operators_words_and_exec_in_a_restricted_pod(cluster, node_policy):
    node_policy.write_text(f"""
        extends = "pss-restricted"
        force.unset-env = "KUBERNETES_*"
        [[rule]]
        name = "registry"
        unless.image = "{IMAGE}"
        refuse = "ask the platform team"
    """)
    fields = varied_pods.pod("", {}, is_restricted=True)["spec"]
    [container] = fields.pop("containers")
    ours = cluster.start_pod("our-image", container, **fields)
    foreign = cluster.start_pod("foreign-image", container | {"image": CUDA_IMAGE}, **fields)
    assert ours.exec("id -u; echo [$KUBERNETES_PORT]").split() == ["1000", "[]"]
    assert "[rule.refuse] annotations: ask the platform team" in foreign.warning_event()
