"""What rules by namespace label cost a `create` and a real API server with 10,000 namespaces.

It runs itself again inside the lab, where the agent's keeper of labels can reach that server.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psutil

from integration.bench.calls import INJECTING, Calls
from integration.bench.timing import medians
from integration.lab.cluster import ControlPlane
from integration.lab.kubelet import add_node_address
from integration.lab.lab import open_lab
from ociwrap.fleet import api, node
from ociwrap.fleet.labels import LabelKeeper
from ociwrap.fleet.options import Options
from ociwrap.fleet.wanted import Timers, Wanted
from tests.support import specs
from tests.support.programs import PROJECT

_NAMESPACES, _READS, _LISTS, _ROUNDS = 10_000, 500, 5, 40
_PATH = "/api/v1/namespaces"
_RULE = f'[[rule]]\nname = "r"\nmatch.namespace-labels.tier = "gold"\n{INJECTING}'


def compare() -> None:
    with open_lab() as lab:
        add_node_address(lab)
        cluster = ControlPlane(lab, with_controllers=False)
        cluster.kubectl("create", "serviceaccount", "reader")
        cluster.kubectl("create", "clusterrole", "r", "--verb=get,list,create", "--resource=ns")
        binding = "r", "--clusterrole=r", "--serviceaccount=default:reader"
        cluster.kubectl("create", "clusterrolebinding", *binding)
        (lab.work / "token").write_text(cluster.kubectl("create", "token", "reader"))
        shutil.copy(lab.work / "certificate.pem", lab.work / "ca.crt")
        env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "6443"}
        env["PYTHONPATH"] = str(PROJECT)
        command = sys.executable, "-m", "integration.bench.labels"
        print(lab.output(*command, env=env, timeout=900), end="", flush=True)


def _measure() -> None:
    api.ACCOUNT, node.ROOT = Path.cwd(), Path("/")
    session = api.open_session()

    def make(number: int) -> None:
        labels = {"tier": "gold", "pod-security.kubernetes.io/enforce": "baseline"}
        metadata = {"name": f"team-{number}", "labels": labels}
        session.post(_PATH, json={"metadata": metadata}).raise_for_status()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(make, range(_NAMESPACES)))
    time.sleep(5)
    # A node's requests are too far apart to share a connection.
    closing = {"Connection": "close"}
    _print_cost("one namespace", _READS, lambda: session.get(f"{_PATH}/team-1", headers=closing))
    _print_cost("a list of all", _LISTS, lambda: session.get(_PATH, headers=closing))
    session.headers.update(closing)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as work:
        _time_create(Path(work), session)


def _print_cost(what: str, times: int, request: Callable[[], httpx2.Response]) -> None:
    servers = [one for one in psutil.process_iter() if one.name() in ("kube-apiserver", "etcd")]

    def seconds() -> float:
        return sum(sum(one.cpu_times()[:2]) for one in servers)

    before = seconds()
    sizes = [len(request().raise_for_status().content) for _ in range(times)]
    each = (seconds() - before) / times * 1000
    print(f"reading {what}: {sizes[0]} bytes, {each:.1f} ms of the API server's and etcd's CPU")


def _time_create(work: Path, session: httpx2.Client) -> None:
    calls, spec = Calls(work), specs.pod(namespace="team-1")
    commands = {
        "no such rule": calls.create("plain", spec, INJECTING),
        "the agent reads the namespace": calls.create("reads", spec, _RULE),
        "the agent has just read it": calls.create("knows", spec, _RULE),
    }
    for name, seconds in (("reads", 0), ("knows", 1000)):
        options = Options("ociwrap", str(work / f"{name}-prefix"))
        wanted = Wanted(options, "", "", timers=Timers(reread_labels=seconds))
        LabelKeeper(wanted, lambda: session, str(work / name)).keep_listening()
    times = medians(commands, _ROUNDS).items()
    print("a cold create, in ms:", ", ".join(f"{name} {one:.1f}" for name, one in times))


if __name__ == "__main__":
    _measure()
