"""What `helm uninstall` runs first: has every node's agent take the handler out, and waits."""

import time

import httpx2
from lightkube.resources.apps_v1 import DaemonSet
from lightkube.types import PatchType

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.fleet import api
from ociwrap.fleet.options import object_name
from ociwrap.fleet.status import Remark

_FLAG = "--uninstall"
_PAUSE_SECONDS = 2


def retire(handler: str) -> None:
    client, name, progress = api.connect(), object_name(handler), Remark()
    patch = [
        {"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": _FLAG},
        {"op": "add", "path": "/spec/updateStrategy/rollingUpdate/maxUnavailable", "value": "10%"},
    ]
    try:
        spec = client.get(DaemonSet, name).to_dict()["spec"]
        if _FLAG not in spec["template"]["spec"]["containers"][0]["command"]:
            client.patch(DaemonSet, name, patch, patch_type=PatchType.JSON)
        while left := _nodes_left(client.get(DaemonSet, name).to_dict()):
            progress(f"nodes that still have the handler {handler}: {left}")
            time.sleep(_PAUSE_SECONDS)
    except httpx2.HTTPError as error:
        raise Failure(f"cannot have the DaemonSet {name} uninstall: {error}; try again") from None


def _nodes_left(daemon_set: Json) -> int:
    status = daemon_set["status"]
    done = min(status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0))
    is_current = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
    nodes: int = status["desiredNumberScheduled"]
    return nodes - done if is_current else max(nodes, 1)
