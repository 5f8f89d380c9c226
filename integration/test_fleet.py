"""The archive, and a cluster that gets ociwrap from its manifests alone."""

import json
import re
import shutil
import subprocess
import tarfile

import pytest

from integration.lab.cluster import Cluster
from integration.lab.components import RUNTIMES, need
from integration.lab.container import Container
from integration.lab.containerd import Containerd
from integration.lab.crio import Crio
from integration.lab.lab import open_lab
from release.archive import IMAGE
from tests.support import specs
from tests.support.programs import OCIWRAP


def test_the_archive_is_upgraded_under_a_running_container(built, labs, rootfs, driver, tmp_path):
    with tarfile.open(built[0]) as archive:
        archive.extractall(tmp_path, filter="tar")
    [tree] = tmp_path.iterdir()
    needed = subprocess.check_output(["objdump", "-T", *tree.rglob("*.so")], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needed))) <= 28

    lab = labs("host")
    container, prefix = Container(lab, need(RUNTIMES["debian-runc"]), rootfs), lab.work / "opt"
    program = prefix / "bin/ociwrap"
    lab.output(tree / "bin/ociwrap", "install", "files", "--prefix", prefix)
    specs.with_gpu_marker(container.spec, "1")
    container.set_policy(
        driver.policy + 'force.env.TZ = "UTC"\nnetwork.unreachable = "192.0.2.0/24"'
    )
    container.start(program=program)
    for release in ("second", "third"):
        (tree / "RELEASE").write_text(release)
        lab.output(tree / "bin/ociwrap", "install", "files", "--prefix", prefix)
    shutil.rmtree(tree)
    assert sorted(path.name for path in (prefix / "releases").iterdir()) == ["second", "third"]
    assert container.exec_as_containerd("echo $TZ /dev/nvidia?", program) == ["UTC", "/dev/nvidia0"]
    report = json.loads(
        container.call("inspect", "--format=json", container.id, program=program).stdout
    )
    assert (report["unreachable"], report["drift"]) == (["192.0.2.0/24"], [])
    container.call("delete", "--force", container.id, program=program).check_returncode()


@pytest.mark.parametrize("name", ["containerd", "crio"])
def test_a_cluster_from_nothing_to_enforcing_and_back(built, rootfs, name):
    with open_lab() as lab:
        engine = Crio(lab, rootfs) if name == "crio" else Containerd(lab, rootfs, handlers=())
        engine.load(built[1])
        cluster, policy = Cluster(engine, with_controllers=True), lab.work / "policy.toml"
        directory = lab.path("/etc/crio") if name == "crio" else lab.work

        def config():
            found = [
                *directory.glob("*.conf"),
                *directory.glob("*.d/*"),
                *directory.glob("c*.toml*"),
            ]
            return {path: path.read_text() for path in found}

        original = config()
        # As on k3s, containerd's runc is on its own PATH alone.
        runtime = f'runtime = "{engine.runc}"\n' if name == "crio" else ""
        policy.write_text(runtime + 'force.env.WHO = "first"')
        flags = f"--image={IMAGE}", "--prefix=/run/ociwrap-prefix"
        flags += (f"--restart-command={engine.restart_command}",)

        def apply(*arguments):
            text = lab.output(OCIWRAP, *arguments, *flags)
            # With no kube-proxy in the lab, the API server is reached on loopback.
            direct = "        - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}\n"
            direct += "        - {name: KUBERNETES_SERVICE_PORT, value: '6443'}\n"
            cluster.kubectl(
                "apply", "-f", "-", input=text.replace("        env:\n", f"        env:\n{direct}")
            )

        def labels():
            return json.loads(cluster.kubectl("get", "node", "-o", "json"))["items"][0]["metadata"][
                "labels"
            ]

        def agent_says(text):
            command = *cluster.kubectl_command, "-n", "kube-system", "logs", "daemonset/ociwrap"
            return lab.wait_for(
                f"the agent to say {text}", lambda: text in lab.run(*command).stdout
            )

        def who(name):
            pod = cluster.start_pod(
                name, {"command": ["sh", "-c", "echo $WHO"]}, "tenants", nodeName=None
            )
            return pod.output().strip()

        apply("install", "kubernetes", "--policy", policy, "--require-in", "ten*", "--taint")
        lab.wait_for("the node's label", lambda: labels().get("ociwrap/ociwrap") == "ready")
        assert who("first") == "first"
        with pytest.raises(RuntimeError, match="must set runtimeClassName: ociwrap"):
            cluster.start_pod("classless", {}, "tenants", runtimeClassName=None)
        cluster.start_pod(
            "classless", {"command": ["true"]}, "often", runtimeClassName=None
        ).output()

        def set_policy(text, **files):
            patch = json.dumps({"data": {"policy.toml": runtime + text, **files}})
            cluster.kubectl("-n", "kube-system", "patch", "configmap", "ociwrap", "--patch", patch)

        set_policy("force.env.WHO = second")
        agent_says("the new policy is not activated")
        second = 'force.env.WHO = "second"\ndefaults.seccomp = "/etc/ociwrap/files/profile"'
        set_policy(second)
        agent_says("/etc/ociwrap/files/profile")
        assert who("still-first") == "first"
        set_policy(second, profile='{"defaultAction": "SCMP_ACT_ALLOW"}')
        lab.wait_for("the new policy", lambda: "second" in (lab.etc / "policy.toml").read_text())
        assert who("second") == "second"
        assert engine.starts == 2
        node = json.loads(cluster.kubectl("get", "node/localhost", "-o", "json"))
        assert "not judged" not in json.dumps(node["status"]["conditions"])

        apply("uninstall", "kubernetes")
        agent_says("uninstalled")
        assert engine.starts == 3
        assert config() == original and not [key for key in labels() if "ociwrap" in key]
