"""An empty policy under a real kubelet: what a tenant is refused, and what it keeps.

Each pod is also given to `spec --check`, which must agree.
"""

import json
import sys

import pytest
import yaml

from integration.lab import device_plugin
from integration.lab.varied_pods import adding, host_path, merged, pod, volume
from tests.support import cdi_files
from tests.support.programs import OCIWRAP, PROJECT

SYSTEM, PRIVILEGED = "gates.system-binds", "gates.privileged"
K3S, MICROK8S = "/var/lib/rancher/k3s/storage", "/var/snap/microk8s/common/default-storage"
RUNS = {"main": {"command": ["sh", "-c", "ls /m >/dev/null"]}}


def read_only(path, **more):
    return host_path(path, readOnly=True, **more)


def made(path, **more):
    return host_path(path, kind="DirectoryOrCreate", **more)


def run_all(cluster, namespace, changes):
    """Start a pod for each change. Return the pods once they have ended, and their manifests."""
    cluster.make_namespace(namespace)
    fields = {"nodeName": "localhost", "runtimeClassName": "ociwrap", "restartPolicy": "Never"}
    text = yaml.safe_dump_all(pod(f"p{at}", one, **fields) for at, one in enumerate(changes))
    cluster.kubectl("create", "-n", namespace, "--validate=false", "-f", "-", input=text)

    def ended():
        found = {one["metadata"]["name"]: one["status"] for one in cluster.pods(namespace)}
        are_over = all(one["phase"] in ("Succeeded", "Failed") for one in found.values())
        return are_over and [found[f"p{at}"] for at in range(len(changes))]

    statuses = cluster.lab.wait_for("the pods to end", ended)
    return [one["containerStatuses"][0]["state"]["terminated"] for one in statuses], text


def checked(cluster, namespace, text):
    """Return the violations and edits that `spec --check` finds in each pod's container."""
    command = OCIWRAP, "spec", "--check", "--format=json", "--namespace", namespace, "-"
    lines = map(json.loads, cluster.lab.run(*command, input=text).stdout.splitlines())
    return [line["violations"] + line["edits"] for line in lines if line["container"]]


def logged(cluster, namespace):
    command = OCIWRAP, "audit", "--format=json", "--namespace", namespace
    return list(map(json.loads, cluster.lab.run(*command).stdout.splitlines()))


def test_a_tenant_is_refused_the_node(cluster, node_policy):
    node_policy.write_text("")
    writable = "/etc /usr /proc /run/cdi /var/log /var/lib/containerd /etc/ociwrap".split()  # noqa: SIM905
    unreadable = "/ /run /root /etc/kubernetes /var/lib/kubelet /var/log/pods /tmp".split()  # noqa: SIM905
    cluster.lab.output("mkdir", "-p", "/etc/kubernetes", "/run/cdi", "/var/lib/containerd")
    known = [
        *((host_path(path), SYSTEM) for path in writable),
        *((read_only(path), SYSTEM) for path in unreadable),
        (read_only("/run/containerd"), SYSTEM),
        (host_path("/var", subPath="log"), SYSTEM),
        (made(f"{K3S}/pvc-1_others_data"), SYSTEM),
        *(
            (adding(name), PRIVILEGED)
            for name in ("DAC_READ_SEARCH", "BPF", "SYS_BOOT", "SYS_TIME")
        ),
        (adding("NET_ADMIN") | {"hostNetwork": True}, PRIVILEGED),
    ]
    # This node keeps these in unusual places, which no manifest shows.
    cluster.lab.output("ln", "-s", "/etc", "/run/innocent")
    work = cluster.lab.work
    own = ("kubelet", "kubelet/pods", "containerd", "containerd.sock")
    found = [(read_only(f"{work}/{name}"), SYSTEM) for name in own]
    writable_here = "/run/innocent", str(node_policy.parent), str(OCIWRAP.parent)
    found += [(host_path(path), SYSTEM) for path in writable_here]
    changes, rule_ids = zip(*known, *found, strict=True)
    ends, text = run_all(cluster, "refused", [merged(one, RUNS) for one in changes])
    assert [
        (change, end)
        for change, end, rule_id in zip(changes, ends, rule_ids, strict=True)
        if f"[{rule_id}]" not in end.get("message", "") or "ROOT ON THE NODE" not in end["message"]
    ] == []
    predicted = checked(cluster, "refused", text)
    for (change, rule_id), findings in zip(known, predicted, strict=False):
        assert rule_id in [one["rule"] for one in findings], change

    # The remedies are enough, and reach no further than the namespace.
    rules = cluster.lab.output(OCIWRAP, "audit", "--suggest", "--namespace=refused", "--pod=p0")
    assert '# gates.allow-system-binds = ["/etc:rw"]' in rules
    node_policy.write_text(rules.replace("# gates.", "gates."))
    cluster.kubectl("delete", "pods", "--all", "-n", "refused")
    ends, _ = run_all(cluster, "refused", [merged(one, RUNS) for one in changes[:2]])
    assert [end["reason"] for end in ends] == ["Completed", "StartError"]


def claim(cluster, name, path):
    """Bind a claim to a hostPath volume, as a local-path provisioner and its controller do."""
    size = {"storage": "1Mi"}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    spec = common | {"resources": {"requests": size}, "volumeName": name}
    create = "create", "-n", "ordinary", "--validate=false", "-o", "json", "-f", "-"

    def new(kind, spec):
        body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        return json.loads(cluster.kubectl(*create, input=json.dumps(body)))["metadata"]

    claimed = new("PersistentVolumeClaim", spec)
    reference = {key: claimed[key] for key in ("name", "namespace", "uid")}
    source = {"path": path, "type": "DirectoryOrCreate"}
    new("PersistentVolume", common | {"capacity": size, "hostPath": source, "claimRef": reference})
    bound = '--patch={"status": {"phase": "Bound"}}'
    cluster.kubectl("patch", "-n", "ordinary", f"pvc/{name}", "--subresource=status", bound)
    return volume({"persistentVolumeClaim": {"claimName": name}})


def test_ordinary_pods_start_unchanged(cluster, node_policy):
    node_policy.write_text("")
    lab = cluster.lab
    cluster.make_namespace("ordinary")
    cluster.kubectl("create", "configmap", "-n", "ordinary", "settings", "--from-literal=a=b")
    lab.output("sh", "-c", "[ -e /etc/localtime ] || ln -s /etc/os-release /etc/localtime")
    k3s = claim(cluster, "k3s", f"{K3S}/pvc-1_ordinary_k3s")
    changes = [
        *map(made, ("/var/lib/mysql", "/var/log/shop", f"{lab.work}/data", "/run/scratch")),
        *map(made, ("/var/run/datadog", "/run/spire/sockets", "/run/nvidia/mps")),
        *map(read_only, ("/etc/localtime", "/etc/os-release", "/etc/ssl/certs", "/usr/share")),
        made("/var/lib/shop", subPath="a/b"),
        volume({"emptyDir": {}}),
        volume({"emptyDir": {"medium": "Memory"}}, subPath="a"),
        volume({"configMap": {"name": "settings"}}, subPath="a"),
        k3s,
        claim(cluster, "microk8s", f"{MICROK8S}/ordinary-microk8s-pvc-1"),
        merged(k3s, {"main": {"volumeMounts": [{"name": "v", "mountPath": "/m", "subPath": "a"}]}}),
        merged(volume({"emptyDir": {}}), adding("NET_ADMIN", "SYS_PTRACE", "IPC_LOCK", "SYS_NICE")),
    ]
    ends, text = run_all(cluster, "ordinary", [merged(one, RUNS) for one in changes])
    assert [(one, end) for one, end in zip(changes, ends, strict=True) if end["exitCode"]] == []
    assert logged(cluster, "ordinary") == []
    assert checked(cluster, "ordinary", text) == [[]] * len(changes)


def test_sys_is_read_only_and_the_hosts_network_comes_without_raw_sockets(cluster, node_policy):
    node_policy.write_text("")
    lacks_raw = "exit $((0x$(awk '/CapBnd/ { print $2 }' /proc/self/status) >> 13 & 1))"
    raw = {"main": {"command": ["sh", "-c", lacks_raw]}}
    changes = [merged(read_only("/sys"), RUNS), raw | {"hostNetwork": True}, raw]
    ends, text = run_all(cluster, "edited", changes)
    assert [end["exitCode"] for end in ends] == [0, 0, 1]
    edits = [["gates.read-only-bind"], ["capabilities.net-raw"], []]
    assert [[one["rule"] for one in found] for found in checked(cluster, "edited", text)] == edits
    lines = {line["pod"]: line for line in logged(cluster, "edited") if line["container"]}
    assert [[one["rule"] for one in lines[name]["edits"]] for name in ("p0", "p1")] == edits[:2]


@pytest.fixture
def plugin(cluster):
    """A stand-in for a device plugin. Its device has two mounts that no tenant may choose."""
    lab, pipes = cluster.lab, ["/var/lib/kubelet/device-plugins/own", "/run/containerd/vendors"]
    lab.output("mkdir", "-p", *pipes)
    edits = {"mounts": [{"hostPath": pipes[1], "containerPath": "/cdi", "options": ["bind"]}]}
    document = cdi_files.document(edits, cdiVersion="0.6.0")
    cdi_files.write(lab.path("/run/cdi/vendor.json"), document)
    answer = {
        "mounts": [{"container_path": "/m", "host_path": pipes[0]}],
        "cdi_devices": [{"name": f"{document['kind']}={document['devices'][0]['name']}"}],
    }
    recorded = {"gpu": "one", "answers": {"envvar": answer}}
    (answers := lab.work / "answers.json").write_text(json.dumps(recorded))
    lab.start(
        "plugin",
        "env",
        f"PYTHONPATH={PROJECT}",
        sys.executable,
        "-m",
        device_plugin.__name__,
        answers,
    )
    allocatable = "get", "node", "-o", "jsonpath={..allocatable.nvidia\\.com/gpu}"
    lab.wait_for("its device", lambda: cluster.kubectl(*allocatable) == "1")
    yield pipes
    lab.output("kill", (lab.work / "plugin.log").read_text().split()[0])
    lab.path("/run/cdi/vendor.json").unlink()


def test_what_a_device_plugin_or_a_cdi_file_mounts_is_only_for_its_pod(
    cluster, node_policy, plugin
):
    node_policy.write_text("")
    command = {"command": ["touch", "/m/a", "/cdi/a"]}
    given = {"main": command | {"resources": {"limits": {"nvidia.com/gpu": 1}}}}
    copied = [host_path(plugin[0]), host_path(plugin[1], "/cdi")]
    ends, _ = run_all(cluster, "devices", [given, *(merged(one, RUNS) for one in copied)])
    assert ends[0]["exitCode"] == 0, ends[0]
    assert all(f"[{SYSTEM}]" in end["message"] for end in ends[1:])
