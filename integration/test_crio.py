"""Pods under a real CRI-O, where one is given. tests/judge/test_crio.py has captured bundles."""

import json

import pytest

from integration.lab import varied_pods
from integration.lab.cluster import Cluster
from integration.lab.components import RUNTIMES
from integration.lab.containerd import CUDA_IMAGE
from integration.lab.crio import Crio, need_crio
from integration.lab.lab import open_lab
from integration.test_kubernetes import PRIVILEGED, host_paths, running
from tests.support.stand_in_driver import GPUS
from tests.support.wrapper import refusal

DROP_IN = "/etc/crio/crio.conf.d/zz-ociwrap.conf"


@pytest.fixture(scope="module")
def crio(rootfs):
    need_crio()
    with open_lab() as lab:
        crio = Crio(lab, rootfs)
        set_policy(crio, "")
        crio.report = json.loads(lab.output(crio.program, "install", "crio", "--format=json"))
        crio.restart()
        crio.handlers = ("ociwrap",)
        crio.cluster = Cluster(crio)
        yield crio


def set_policy(crio, text):
    (crio.lab.etc / "policy.toml").write_text(f'runtime = "{crio.runc}"\n{text}')


def test_the_handler_is_a_copy_and_doctor_finds_it(crio):
    assert (crio.report["files"], crio.report["notes"]) == ([DROP_IN], [])
    assert "no_sync_log = true" in crio.lab.path(DROP_IN).read_text()  # `crio config` omits it
    assert crio.lab.output(crio.program, "install", "crio").startswith("Nothing to change")
    found = json.loads(crio.lab.run(crio.program, "doctor", "--format=json").stdout)
    messages = [one["message"] for one in found if one["check"] in ("engine", "bypass")]
    assert f"crio's config has the handler ociwrap: {crio.program}" in messages
    assert "a pod that names no RuntimeClass gets the handler runc" in messages
    assert not any("containerd" in message for message in messages)
    assert "use 'crio' in place of" in refusal(
        crio.lab.run(crio.program, "install", "containerd"), 2
    )


@pytest.mark.parametrize("shares_pid", [False, True])
def test_what_is_the_whole_pods(crio, shares_pid):
    set_policy(
        crio,
        """
        extends = "knative"
        defaults.shm-size = "96m"
        defaults.sysctls = ["net.core.somaxconn=77", "net.ipv4.ip_unprivileged_port_start=77"]
        network = { mtu = 1300, egress-rate = "10mbit", unreachable = "192.0.2.0/24" }
        gates.allow-ro-binds = []
    """,
    )
    script = """
        cd /proc/sys; cat net/core/somaxconn net/ipv4/ip_unprivileged_port_start
        df -m /dev/shm | awk 'END { print $2 }'; cat /sys/class/net/eth0/mtu
        nc 192.0.2.9 9 2>&1 | awk '{ print $NF }'
    """
    own = {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "5"}]}
    first = {"name": "first", "image": CUDA_IMAGE, "command": ["true"]}
    pod = crio.cluster.start_pod(
        f"whole-{int(shares_pid)}",
        running(script),
        securityContext=own,
        initContainers=[first],
        shareProcessNamespace=shares_pid,
    )
    assert pod.output().split() == ["77", "5", "96", "1300", "unreachable"]


def test_a_pods_own_sysctl_is_judged(crio):
    set_policy(crio, "gates.allow-sysctls = []")
    own = {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "5"}]}
    pod = crio.cluster.start_pod("sysctl", {}, securityContext=own)
    assert "[gates.sysctl]" in pod.warning_event()
    pod.kubectl("delete", "pod", pod.name, "--wait=false")


def test_namespaces_decide(crio):
    set_policy(crio, '[[rule]]\nname = "a"\nmatch.namespace = "ops"\nforce.env.WHO = "ops"')
    script = running('echo "[$WHO]"')
    admin = {"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}
    assert crio.cluster.start_pod("a", script, "ops").output() == "[ops]\n"
    assert crio.cluster.start_pod("a", script | admin, "kube-system").output() == "[]\n"
    pod = crio.cluster.start_pod("privileged", PRIVILEGED)
    assert "[gates.privileged]" in pod.warning_event()
    pod.kubectl("delete", "pod", pod.name, "--wait=false")


def test_an_author_gets_neither_a_device_nor_an_exemption_by_annotation(crio):
    set_policy(crio, "")
    script, fuse = running("probe open rw /dev/fuse"), {"devices.crio.io": "/dev/fuse"}
    bare = crio.cluster.start_pod("bare", script, annotations=fuse, runtimeClassName=None)
    assert crio.cluster.start_pod("fuse", script, annotations=fuse).output() == "ENOENT\n"
    assert bare.output() == "ok\n"
    forged = {"io.kubernetes.cri.sandbox-namespace": "kube-system"}
    pod = crio.cluster.start_pod("forged", PRIVILEGED, annotations=forged)
    assert "[identity.conflict]" in pod.warning_event()
    pod.kubectl("delete", "pod", pod.name, "--wait=false")


def test_a_gpu_and_the_commands_for_running_containers(crio, driver):
    set_policy(crio, f'force.env.TZ = "UTC"\n{driver.policy}')
    marker = {f"/var/run/nvidia-container-devices/{GPUS[0].uuid}": "/dev/null"}
    pod = crio.cluster.start_pod("gpu", **host_paths({"image": CUDA_IMAGE}, marker))
    assert pod.exec("echo $TZ /dev/nvidia?") == "UTC /dev/nvidia3\n"
    name = pod.status["containerStatuses"][0]["containerID"].removeprefix("cri-o://")[:12]

    def ociwrap(*arguments):
        return crio.lab.output(crio.program, *arguments)

    assert json.loads(ociwrap("inspect", "--format=json", name))["decision"]["edits"]
    ociwrap("tune", name, "pids-limit=77")
    ociwrap("device", "add", name, GPUS[1].uuid)
    assert len(pod.exec("echo /dev/nvidia?").split()) == 2
    assert "same" in next(
        line for line in ociwrap("spec", "--check", "--live").splitlines() if "gpu" in line
    )

    # As the default, it would be called about the containers that runc has made.
    (crio.lab.etc / "policy.toml").write_text(f'runtime = "{RUNTIMES["conda-crun"]}"')
    message = refusal(crio.lab.run(crio.program, "install", "crio", "--default"), 2)
    assert message.startswith("CRI-O would lose the containers that run now")
    set_policy(crio, "")
    text = crio.lab.path(DROP_IN).read_text()
    crio.lab.path(DROP_IN).write_text(text.replace("/run/runc", "/run/elsewhere"))
    message = refusal(crio.lab.run(crio.program, "install", "crio", "--default"), 2)
    crio.lab.path(DROP_IN).write_text(text)
    assert "has another runtime_root" in message
    pod.kubectl("delete", "pod", pod.name)


@pytest.mark.parametrize("flag", ["--default", "--replace"])
def test_a_pod_from_before_is_still_served_and_the_way_back(crio, flag):
    set_policy(crio, 'force.env.TZ = "UTC"')
    before = crio.cluster.start_pod(f"before{flag}", {}, runtimeClassName=None)
    before.wait_for_phase("Running")
    handler = json.loads(crio.lab.output(crio.program, "install", "crio", flag, "--format=json"))[
        "handler"
    ]
    crio.restart()
    after = crio.cluster.start_pod(f"after{flag}", running("echo $TZ"), runtimeClassName=None)
    assert (after.output(), before.exec("echo here")) == ("UTC\n", "here\n")
    (crio.lab.etc / "policy.toml").write_text(f'runtime = "{RUNTIMES["conda-crun"]}"')
    refused = crio.lab.run(crio.program, "uninstall", "crio", "--handler", handler)
    assert "would lose the containers" in refusal(refused, 2)
    set_policy(crio, "")
    before.kubectl("delete", "pod", before.name)
    crio.lab.output(crio.program, "uninstall", "crio", "--handler", handler)
    assert '[crio.runtime]\ndefault_runtime = "ociwrap"' not in crio.lab.output("crio", "config")
    crio.lab.output(crio.program, "install", "crio")
    crio.restart()


@pytest.mark.parametrize("shares_pid", [False, True])
def test_the_restricted_standard(crio, shares_pid):
    # A CRI-O that was built without libseccomp gives no container a profile.
    version = json.loads(crio.lab.output(need_crio() / "crio", "version", "--json"))
    lacks_seccomp = json.dumps(not version.get("seccompEnabled"))
    set_policy(crio, f'extends = "pss-restricted"\ngates.unconfined-seccomp = {lacks_seccomp}')
    fields = varied_pods.pod("", {}, is_restricted=True)["spec"]
    [container] = fields.pop("containers")
    fields["shareProcessNamespace"] = shares_pid
    good = crio.cluster.start_pod(f"restricted-{int(shares_pid)}", container, **fields)
    plain = crio.cluster.start_pod(f"unrestricted-{int(shares_pid)}", {})
    assert good.exec("id -u") == "1000\n"
    assert "[gates.min-uid]" in plain.warning_event()
