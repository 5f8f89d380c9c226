"""The paths of docs/gpu-nodes.md, with that page's policy and commands, under a real kubelet."""

import json
import re
import shlex
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from integration.lab import device_plugin
from integration.lab.cluster import Cluster
from integration.lab.containerd import CUDA_IMAGE, Containerd
from integration.lab.lab import open_lab
from tests.support import cdi_files, specs
from tests.support.programs import PROJECT, copy_installation
from tests.support.stand_in_driver import CUDA_VERSION, GPUS, StandInDriver

PAGE = (PROJECT / "docs/gpu-nodes.md").read_text()
POLICY = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
FOR_THE_PLUGIN, FOR_THE_OPERATOR = re.findall(r"^ociwrap (install .*)", PAGE, re.MULTILINE)[:2]
LOOK = {
    "image": CUDA_IMAGE,
    "command": ["sh", "-c", "echo /dev/nvidia? /dev/gdrdr?; probe cuda; :"],
}
LOADED = f"libcuda.so.1 loaded, version {CUDA_VERSION}\n"
NUMBERS = count()


class GpuNode:
    def __init__(self, lab, rootfs):
        self.lab, self.driver = lab, StandInDriver(lab.work / "driver")
        self.engine = Containerd(lab, rootfs, handlers=())
        self.program = copy_installation(lab.work / "prefix")
        self.set_policy()
        (self.driver.root / "dev").mkdir()
        lab.output("mknod", self.driver.root / "dev/gdrdrv", "c", 62, 0)
        # As the real plugin writes it, whose hooks name a program that the node lacks.
        document = cdi_files.nvidia_document(self.driver)
        document["kind"] = "k8s.device-plugin.nvidia.com/gpu"
        document["devices"] = [document["devices"][1] | {"name": GPUS[1].uuid}]
        cdi_files.write(lab.path("/run/cdi/plugin.json"), document)
        self.cluster = Cluster(self.engine)
        with self.plugin("volume-mounts"):
            self.faults_before = self.faults()
        self.install(FOR_THE_PLUGIN)

    def set_policy(self, more=""):
        (self.lab.etc / "policy.toml").write_text(f"{self.driver.policy}{more}\n{POLICY}")

    def install(self, command):
        self.lab.output(self.program, *command.split())
        self.engine.restart()

    def faults(self):
        found = json.loads(self.lab.run(self.program, "doctor", "--format=json").stdout)
        faulty = (
            one for one in found if one["check"] in ("cdi", "device-plugin") and one["remedy"]
        )
        return "\n".join(f"{one['message']}; {one['remedy']}" for one in faulty)

    @contextmanager
    def plugin(self, strategy, *variables):
        log, script = self.lab.work / f"plugin{next(NUMBERS)}.log", Path(device_plugin.__file__)
        command = (
            "env",
            f"DEVICE_LIST_STRATEGY={strategy}",
            *variables,
            sys.executable,
            "-P",
            script,
        )
        self.lab.start(log.stem, *command, specs.DATA / "device-plugin.json")
        self.lab.wait_for("the kubelet to watch the plugin", lambda: "watched" in log.read_text())
        try:
            yield
        finally:
            self.lab.output(
                "sh", "-c", "while kill $0; do sleep 0.1; done", log.read_text().split()[0]
            )

    def tenant(self, gpus=1):
        """With no RuntimeClass, and an image that asks for every GPU."""
        container = LOOK | {"resources": {"limits": {"nvidia.com/gpu": gpus} if gpus else {}}}
        allocatable = "get", "node", "-o", "jsonpath={..allocatable.nvidia\\.com/gpu}"
        self.lab.wait_for("a GPU", lambda: not gpus or self.cluster.kubectl(*allocatable) == "1")
        pod = self.cluster.start_pod(f"t{next(NUMBERS)}", container, "team", runtimeClassName=None)
        output = pod.output()
        pod.kubectl("delete", "pod", pod.name)
        return output

    def nvidias_pod(self, name, namespace, context, paths, runtime_class=None):
        mounts = [{"name": f"v{at}", "mountPath": path} for at, path in enumerate(paths)]
        volumes = [{"name": m["name"], "hostPath": {"path": paths[m["mountPath"]]}} for m in mounts]
        container = LOOK | {"securityContext": context, "volumeMounts": mounts}
        fields = {"volumes": volumes, "runtimeClassName": runtime_class}
        return self.cluster.start_pod(name, container, namespace, **fields)


@pytest.fixture(scope="module")
def gpu_node(rootfs):
    with open_lab() as lab:
        yield GpuNode(lab, rootfs)


def sees(*minors, extra=False):
    nodes = " ".join(f"/dev/nvidia{minor}" for minor in minors)
    return f"{nodes} /dev/gdrdr{'v' if extra else '?'}\n{LOADED}"


def test_doctor_says_what_tenants_lack_while_ociwrap_is_not_the_default(gpu_node):
    assert "names no RuntimeClass gets no driver from runc" in gpu_node.faults_before
    assert "hooks run /usr/bin/nvidia-cdi-hook, which is missing" in gpu_node.faults_before


def test_doctor_misses_the_plugin(gpu_node):
    assert "no device plugin serves its GPUs" in gpu_node.faults()


def test_the_plugins_pods_see_every_gpu_and_their_neighbours_none(gpu_node):
    sockets = {"/var/lib/kubelet/device-plugins": "/var/lib/kubelet/device-plugins"}
    charts = sockets | {"/dev/shm": "/run/nvidia/mps/shm", "/var/run/cdi": "/var/run/cdi"}
    stock = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    admin = {"capabilities": {"add": ["SYS_ADMIN"]}}
    pods = [
        gpu_node.nvidias_pod("nvidia-device-plugin-daemonset-a", "kube-system", stock, sockets),
        gpu_node.nvidias_pod("nvdp-a", "nvidia-device-plugin", admin, charts),
        gpu_node.nvidias_pod("nvdp-b", "nvidia-device-plugin", stock, charts),
        gpu_node.nvidias_pod("another", "kube-system", stock, {}),
        gpu_node.nvidias_pod("nvidia-device-plugin-daemonset-a", "team", stock, {}),
    ]
    assert [pod.output() == sees(0, 1, 3) for pod in pods] == [True] * 3 + [False] * 2
    assert all(pod.output().startswith("/dev/nvidia? ") for pod in pods[3:])


@pytest.mark.parametrize("strategy", ["volume-mounts", "cdi-cri", "cdi-annotations"])
def test_a_tenant_gets_what_the_plugin_allocates(gpu_node, strategy):
    with gpu_node.plugin(strategy):
        assert (gpu_node.tenant(), gpu_node.faults()) == (sees(0), "")


def test_the_variable_is_ignored_until_the_policy_trusts_it_and_doctor_says_so(gpu_node):
    with gpu_node.plugin("envvar"):
        assert "ignores the plugin's strategy envvar" in gpu_node.faults()
        assert gpu_node.tenant().startswith("/dev/nvidia? ")
        gpu_node.set_policy("nvidia.visible-devices-envvar-when-unprivileged = true")
        found = gpu_node.tenant(), gpu_node.faults()
    gpu_node.set_policy()
    assert found == (sees(0), "")


def test_the_plugins_extras_arrive_by_doctors_remedy(gpu_node):
    with gpu_node.plugin("volume-mounts", "GDRCOPY_ENABLED=true"):
        gpu_node.set_policy(gpu_node.faults().partition(", add ")[2])
        found = gpu_node.tenant(), gpu_node.faults()
    gpu_node.set_policy()
    assert found == (sees(0, extra=True), "")


def test_the_operators_path(gpu_node):
    gpu_node.install(FOR_THE_OPERATOR)
    its_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
    text = json.dumps(its_class | {"metadata": {"name": "nvidia"}})
    gpu_node.cluster.kubectl("create", "-f", "-", input=text)
    paths = {"/run/nvidia/validations": "/run/nvidia/validations", "/var/run/cdi": "/var/run/cdi"}
    validator = gpu_node.nvidias_pod("v", "gpu-operator", {"privileged": True}, paths, "nvidia")
    assert validator.output() == sees(0, 1, 3)
    with gpu_node.plugin("cdi-annotations,cdi-cri"):
        assert (gpu_node.tenant(), gpu_node.faults()) == (sees(0), "")
    assert gpu_node.tenant(gpus=0).startswith("/dev/nvidia? ")


def test_the_pages_trial_pod_asks_for_a_gpu_and_keeps_its_image(gpu_node):
    command = re.search(r"^kubectl (run .*?) -- ", PAGE.replace("\\\n", ""), re.MULTILINE)[1]
    command = command.replace("IMAGE", CUDA_IMAGE)
    words = [word for word in shlex.split(command) if word not in ("--attach", "--rm")]
    pod = json.loads(gpu_node.cluster.kubectl(*words, "--dry-run=server", "-o=json", "--", "smi"))
    [container] = pod["spec"]["containers"]
    assert (container["image"], container["args"]) == (CUDA_IMAGE, ["smi"])
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}
