"""Taking the handler off a node, and having the DaemonSet do that on every node."""

import os
import shutil
import signal
import time
from typing import NoReturn

import httpx2
from lightkube.resources.apps_v1 import DaemonSet
from lightkube.resources.core_v1 import Pod
from lightkube.types import PatchType

from ociwrap.base.errors import Failure, complain, summarise
from ociwrap.base.types import Json
from ociwrap.fleet import api, node, readiness
from ociwrap.fleet.engine_keeper import EngineKeeper
from ociwrap.fleet.options import Options, object_name
from ociwrap.fleet.program_keeper import ProgramKeeper
from ociwrap.fleet.reporter import REPORT_SECONDS, Reporter
from ociwrap.fleet.status import Remark
from ociwrap.fleet.store import Store

_FLAG = "--uninstall"
_PAUSE_SECONDS = 2


def uninstall(options: Options, node_name: str) -> NoReturn:
    """Take the status and the handler away. Keep the files, which running containers call."""
    store, reporter = Store.load(options.own_directory), Reporter(api.connect(), node_name, options)
    program, engine, news = ProgramKeeper(options, store), EngineKeeper(options, store), Remark()

    def remove_handler() -> str | None:
        try:
            program.keep()
            return engine.remove(engine.running.loaded())
        except (Failure, OSError) as error:
            return node.describe(error)

    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # or its pod would end in Error
    store.restarts = 0
    reporter.start()
    reporter.report(None, REPORT_SECONDS)
    while obstacle := remove_handler():
        news(obstacle)
        readiness.set_obstacle(obstacle)
        time.sleep(_PAUSE_SECONDS)
    shutil.rmtree(node.path(options.own_directory), ignore_errors=True)
    complain("uninstalled")
    while True:
        readiness.set_obstacle(reporter.obstacle())
        time.sleep(_PAUSE_SECONDS)


def retire(handler: str) -> None:
    """Run by `helm uninstall`, before it deletes the DaemonSet."""
    client, name, progress = api.connect(), object_name(handler), Remark()
    patch = [
        {"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": _FLAG},
        {"op": "add", "path": "/spec/updateStrategy/rollingUpdate/maxUnavailable", "value": "10%"},
    ]
    try:
        spec = client.get(DaemonSet, name).to_dict()["spec"]
        if _FLAG not in spec["template"]["spec"]["containers"][0]["command"]:
            client.patch(DaemonSet, name, patch, patch_type=PatchType.JSON)
        while not _has_rolled_out(client.get(DaemonSet, name).to_dict()):
            pods = client.list(Pod, labels={"app.kubernetes.io/name": name})
            progress(_describe([pod.to_dict() for pod in pods]))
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
