"""Short ways to write a manifest."""

import json
from collections.abc import Iterator

from tests.support.specs import Json


def pod(main: Json | None = None, name: str = "web", **fields: object) -> Json:
    spec = {"containers": [{"name": "main", "image": "busybox", **(main or {})}], **fields}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def pod_text(main: Json | None = None, name: str = "web", **fields: object) -> str:
    return json.dumps(pod(main, name, **fields))


def with_host_path(path: str, kind: str = "", **mount: object) -> str:
    mounts = [{"name": "v", "mountPath": "/m", **mount}]
    volumes = [{"name": "v", "hostPath": {"path": path, "type": kind}}]
    return pod_text({"volumeMounts": mounts}, volumes=volumes)


def places(value: Json | list[object]) -> Iterator[tuple[object, object]]:
    """Yield each mapping or list within a value, with each of its keys."""
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield value, key
        yield from places(member) if isinstance(member, dict | list) else ()
