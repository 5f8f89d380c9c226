"""A kubelet that leaves the machine alone, with or without an API server."""

import json
from pathlib import Path

from integration.lab.components import CONDA, need
from integration.lab.engine import Engine
from integration.lab.lab import Machine
from tests.support.specs import Json

NODE_ADDRESS = "192.0.2.1"  # the kubelet and the API server refuse a loopback address
# The kubelet insists on these global values, so it is shown copies.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def add_node_address(lab: Machine) -> None:
    lab.output("ip", "link", "set", "lo", "up")
    lab.output("ip", "address", "add", f"{NODE_ADDRESS}/32", "dev", "lo")


def start_kubelet(
    engine: Engine, directory: Path, settings: Json, *flags: str, address: str = NODE_ADDRESS
) -> None:
    lab = engine.lab
    for name, value in _SYSCTLS.items():
        copy = lab.work / name.replace("/", ".")
        copy.write_text(f"{value}\n")
        lab.output("mount", "--bind", copy, f"/proc/sys/{name}")
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": "127.0.0.1",
        "containerRuntimeEndpoint": f"unix://{engine.socket}",
        "syncFrequency": "3s",  # how soon a pod sees a ConfigMap change
        "failCgroupV1": False,
        "failSwapOn": False,
        "protectKernelDefaults": True,  # so it never writes a sysctl
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "clusterDNS": ["203.0.113.10"],  # nothing answers; it spares each pod an event
        "volumePluginDir": str(lab.work / "volume-plugins"),
        "imageGCHighThresholdPercent": 100,  # a collected image could not be pulled again
        "evictionHard": {"memory.available": "1Mi"},
    }
    (path := lab.work / "kubelet.json").write_text(json.dumps(config | settings))
    own = f"--config={path}", f"--root-dir={directory}", f"--node-ip={address}"
    lab.start("kubelet", need(CONDA / "kubelet"), *own, *flags)
