"""Pods, through a real API server, kubelet and containerd."""

from integration.lab.containerd import CUDA_IMAGE
from tests.support.stand_in_driver import CUDA_VERSION, GPUS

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


def test_a_pod_gets_the_gpu_of_its_volume_mount_not_those_of_its_image(
    cluster, node_policy, driver
):
    node_policy.write_text(driver.policy)
    container = running("echo /dev/nvidia[0-9]; probe cuda; true") | {"image": CUDA_IMAGE}
    marker = {f"/var/run/nvidia-container-devices/{GPUS[0].uuid}": "/dev/null"}
    allocated = cluster.start_pod("allocated", **host_paths(container, marker))
    unallocated = cluster.start_pod("unallocated", container)
    assert allocated.output() == f"/dev/nvidia3\nlibcuda.so.1 loaded, version {CUDA_VERSION}\n"
    assert unallocated.output().startswith("/dev/nvidia[0-9]\nlibcuda.so.1: cannot open")
