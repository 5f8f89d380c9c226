"""Captured specs, and short ways to vary them."""

import json
import re
from pathlib import Path
from typing import Any

Json = dict[str, Any]

DATA = Path(__file__).parent.parent / "data"
CRI = "io.kubernetes.cri."
DENY_ALL = {"allow": False, "access": "rwm"}
ALLOW_ALL = {"allow": True, "access": "rwm"}


def captured_path(name: str) -> Path:
    plain = DATA / "bundles" / f"{name}.json"
    return plain if plain.exists() else DATA / "bundles" / f"k8s-containerd1.6-{name}.json"


def captured(name: str) -> Json:
    # No process has this pid. One of the real machine's might have that of the captured sandbox.
    spec: Json = json.loads(
        re.sub(r"/proc/\d+/ns/", "/proc/0/ns/", captured_path(name).read_text())
    )
    return spec


def plain() -> Json:
    """What `ctr run` makes: no pod annotations, and nothing that a policy objects to."""
    return captured("ctr1.6-run")


def pod(name: str = "plain-container", namespace: str = "team-a", **facts: str) -> Json:
    spec = captured(name)
    spec["annotations"][CRI + "sandbox-namespace"] = namespace
    spec["annotations"] |= {f"{CRI}{fact}-name": value for fact, value in facts.items()}
    return spec


def pods_directory(spec: Json) -> str:
    """Where the kubelet keeps the files of a captured container's pod."""
    return str(mount_at(spec, "/etc/hosts")["source"]).removesuffix("/etc-hosts")


def rule(kind: str, major: int | None, minor: int | None, access: str = "rwm") -> Json:
    numbers = {key: n for key, n in (("major", major), ("minor", minor)) if n is not None}
    return {"allow": True, "type": kind, **numbers, "access": access}


def rules(spec: Json) -> list[Json]:
    found: list[Json] = spec["linux"]["resources"]["devices"]
    return found


def resources(spec: Json) -> Json:
    """Without the device rules."""
    return {key: value for key, value in spec["linux"]["resources"].items() if key != "devices"}


def with_resources(spec: Json, **limits: object) -> Json:
    spec["linux"]["resources"] = {"devices": rules(spec), **limits}
    return spec


def node_paths(spec: Json) -> list[str]:
    return [node["path"] for node in spec["linux"].get("devices", [])]


def with_device(spec: Json, path: str, kind: str, major: int, minor: int) -> Json:
    node = {"path": path, "type": kind, "major": major, "minor": minor}
    spec["linux"].setdefault("devices", []).append(node)
    rules(spec).append(rule(kind, major, minor))
    return spec


def with_bind(spec: Json, source: object, destination: str, *options: str) -> Json:
    mount = {"destination": destination, "type": "bind", "source": str(source)}
    spec["mounts"].append({**mount, "options": list(options or ("rbind", "rprivate", "rw"))})
    return spec


def with_env(spec: Json, *entries: str) -> Json:
    spec["process"]["env"] += entries
    return spec


def with_capability(spec: Json, name: str) -> Json:
    for kind in ("bounding", "effective", "permitted"):
        spec["process"]["capabilities"][kind].append(name)
    return spec


def asking_for(names: str) -> Json:
    return with_env(pod(), f"NVIDIA_VISIBLE_DEVICES={names}")


def with_gpu_marker(spec: Json, name: str) -> Json:
    return with_bind(spec, "/dev/null", f"/var/run/nvidia-container-devices/{name}")


def with_user_namespace(spec: Json, host_id: int = 100000) -> Json:
    spec["linux"]["namespaces"].append({"type": "user"})
    for key in ("uidMappings", "gidMappings"):
        spec["linux"][key] = [{"containerID": 0, "hostID": host_id, "size": 65536}]
    return spec


def without_namespace(spec: Json, kind: str) -> Json:
    spec["linux"]["namespaces"] = [n for n in spec["linux"]["namespaces"] if n["type"] != kind]
    return spec


def destinations(spec: Json) -> list[str]:
    return [mount["destination"] for mount in spec["mounts"]]


def mount_at(spec: Json, destination: str) -> Json:
    mounts: list[Json] = spec["mounts"]
    [found] = [mount for mount in mounts if mount["destination"] == destination]
    return found


def write_bundle(directory: Path, spec: Json) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.json").write_text(json.dumps(spec))
    return directory
