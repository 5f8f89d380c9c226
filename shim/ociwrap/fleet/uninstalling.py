"""Taking the handler off a node, and having the DaemonSet do that on every node."""

import os
import shutil
import signal
import time
from dataclasses import replace
from typing import NoReturn

import httpx2
from lightkube import Client
from lightkube.resources.apps_v1 import DaemonSet
from lightkube.resources.core_v1 import Pod
from lightkube.types import PatchType

from ociwrap.base.errors import Failure, complain, summarise
from ociwrap.base.types import Json
from ociwrap.fleet import api, node, readiness
from ociwrap.fleet.decision.decide import decide_removal
from ociwrap.fleet.observer import Observer
from ociwrap.fleet.options import object_name
from ociwrap.fleet.reconciler import Reconciler
from ociwrap.fleet.reporter import REPORT_SECONDS, Reporter
from ociwrap.fleet.store import Store
from ociwrap.fleet.wanted import Wanted

_FLAG = "--uninstall"
_HELMS_MARK = "meta.helm.sh/release-name"
_PAUSE_SECONDS = 2


def uninstall(wanted: Wanted, client: Client, node_name: str) -> NoReturn:
    """Take the status and the handler away. Keep the files, which running containers call."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # or its pod would end in Error
    options, pause = wanted.options, wanted.timers.between_rounds
    reporter = Reporter(client, node_name, options)
    reporter.start()
    reporter.report(None, REPORT_SECONDS)
    store = Store(options.own_directory)
    store.save(replace(store.remembered, restarts=0))
    reconciler, last = Reconciler(wanted, Observer(wanted), store, decide_removal), None
    while True:
        status = reconciler.reconcile(announce=lambda _: None)
        if status and status.state == "no-handler":
            break
        if status and status != last:
            complain(status.message)
        last = status or last
        readiness.set_obstacle(last.message if last else "the agent is starting")
        time.sleep(pause)
    shutil.rmtree(node.path(options.own_directory), ignore_errors=True)
    complain("uninstalled")
    while True:
        readiness.set_obstacle(reporter.obstacle())
        time.sleep(pause)


def retire(handler: str) -> None:
    """Run by `helm uninstall`, before it deletes the DaemonSet."""
    client, name, last = api.connect(), object_name(handler), None
    patch = [
        {"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": _FLAG},
        {"op": "add", "path": "/spec/updateStrategy/rollingUpdate/maxUnavailable", "value": "10%"},
    ]
    try:
        daemon_set = client.get(DaemonSet, name).to_dict()
        # To kubectl a hook is an ordinary Job, which it would start at the install.
        if _HELMS_MARK not in daemon_set["metadata"].get("annotations", {}):
            complain(f"Helm did not install the DaemonSet {name}, so it is left as it is")
            return
        if _FLAG not in daemon_set["spec"]["template"]["spec"]["containers"][0]["command"]:
            client.patch(DaemonSet, name, patch, patch_type=PatchType.JSON)
        while not _has_rolled_out(client.get(DaemonSet, name).to_dict()):
            pods = client.list(Pod, labels={"app.kubernetes.io/name": name})
            if (progress := _describe([pod.to_dict() for pod in pods])) != last:
                complain(progress)
            last = progress
            time.sleep(_PAUSE_SECONDS)
    except httpx2.HTTPError as error:
        raise Failure(f"cannot have the DaemonSet {name} uninstall: {error}; try again") from None


def _has_rolled_out(daemon_set: Json) -> bool:
    status = daemon_set["status"]
    counts = {status.get(name, 0) for name in ("updatedNumberScheduled", "numberAvailable")}
    is_current = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
    return is_current and counts == {status["desiredNumberScheduled"]}


def _describe(pods: list[Json]) -> str:
    started = [pod for pod in pods if _FLAG in pod["spec"]["containers"][0]["command"]]
    busy = [
        f"{pod['metadata']['name']} on {pod['spec'].get('nodeName', 'no node yet')}"
        for pod in started
        if not any(one["ready"] for one in pod["status"].get("containerStatuses", ()))
    ]
    waiting = f"; waiting for {summarise(busy, 3)}, whose log says why" if busy else ""
    return f"{len(started) - len(busy)} of {len(pods)} nodes are done{waiting}"
