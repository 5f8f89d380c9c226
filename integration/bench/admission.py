"""The webhook behind a real API server that has 5,000 Node objects. It can be run alone."""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from integration.bench.timing import report
from integration.lab.kubelet import NODE_ADDRESS
from integration.lab.lab import open_lab
from integration.lab.webhook import WebhookServer
from ociwrap.admission.server import PORT
from tests.support import admission, specs
from tests.support.programs import PROJECT
from tests.support.specs import Json

_NODES, _ROUNDS, _REVIEWS = 5000, 500, 3000
_POLICY = 'extends = "pss-baseline"\nexempt-namespaces = ["unreviewed"]\n'


def _pod(name: str) -> Json:
    """A captured pod, which any node could take."""
    spec = json.loads((specs.DATA / "listed-pod.json").read_text())["spec"]
    del spec["runtimeClassName"], spec["nodeName"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def _add_nodes(server: WebhookServer) -> None:
    def add(number: int) -> None:
        labels = {f"cloud.example.com/label-{n}": f"value-{number % (n + 1)}" for n in range(25)}
        labels["kubernetes.io/hostname"] = name = f"node-{number:04}"
        server.add_node(admission.node(name, _POLICY, labels=labels))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(_NODES)))


def _creation_milliseconds(server: WebhookServer) -> dict[str, float]:
    """The API server skips the webhook in the exempt namespace."""
    times: dict[str, list[float]] = {"reviewed": [], "unreviewed": []}
    for number in range(_ROUNDS):
        pod = _pod(f"pod-{number}")
        for namespace, taken in times.items():
            server.make_namespace(namespace)
            start = time.perf_counter()
            server.create(f"/api/v1/namespaces/{namespace}/pods", pod["metadata"], spec=pod["spec"])
            taken.append((time.perf_counter() - start) * 1000)
    return {namespace: statistics.median(taken) for namespace, taken in times.items()}


def _reviews_a_second(server: WebhookServer) -> float:
    request = {"uid": "1", "namespace": "reviewed", "object": _pod("web")}
    client = sys.executable, PROJECT / "integration/bench/review_client.py"
    arguments = NODE_ADDRESS, PORT, _REVIEWS
    return float(server.lab.output(*client, *arguments, input=json.dumps({"request": request})))


def compare() -> None:
    with open_lab() as lab:
        server = WebhookServer(lab)
        server.install(policy=_POLICY)
        _add_nodes(server)
        server.start_webhook()
        times, rate = _creation_milliseconds(server), _reviews_a_second(server)
        metrics = server.metrics()
    judged = metrics['ociwrap_admission_reviews_total{answer="allow"}']
    if judged != _ROUNDS + _REVIEWS or metrics["ociwrap_admission_nodes_with_unknown_policy"]:
        raise RuntimeError(f"not every pod was judged: {metrics}")
    with_it, without = times["reviewed"], times["unreviewed"]
    detail = f"{with_it:.1f} ms against {without:.1f}, or {with_it / without:.2f} times"
    report("The webhook, added to a pod's creation", with_it - without, "ms", 10, detail)
    report("One replica, for each review", 1000 / rate, "ms", 5, f"{rate:.0f} a second")
    report("Its memory", metrics["process_resident_memory_bytes"] / 1e6, "MB", 100)


if __name__ == "__main__":
    compare()
