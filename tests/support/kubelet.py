"""What a device plugin answers, and a stand-in for the checkpoint in which the kubelet keeps it."""

import base64
import json

from tests.support.specs import CRI, Json

CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
VARIABLE, MARKERS = "NVIDIA_VISIBLE_DEVICES", "/var/run/nvidia-container-devices"


def message(*fields: tuple[int, str | bytes | bool]) -> bytes:
    """Encode Protocol Buffers, by the field numbers of the kubelet's api.proto."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, bool):
            encoded += bytes([number << 3, value])
            continue
        data = value.encode() if isinstance(value, str) else value
        size = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
        encoded += bytes([number << 3 | 2, *size]) + data
    return encoded


def encode(answer: Json) -> bytes:
    """Encode the answer for one container."""

    def table(number: int, name: str) -> list[tuple[int, bytes]]:
        return [(number, message((1, k), (2, v))) for k, v in answer.get(name, {}).items()]

    def paths(number: int, name: str, third: str, usual: bool | str) -> list[tuple[int, bytes]]:
        listed = answer.get(name, ())
        triples = (
            (one["container_path"], one["host_path"], one.get(third, usual)) for one in listed
        )
        return [(number, message(*enumerate(triple, 1))) for triple in triples]

    return message(
        *table(1, "envs"),
        *paths(2, "mounts", "read_only", False),
        *paths(3, "devices", "permissions", "rw"),
        *table(4, "annotations"),
        *((5, message((1, one["name"]))) for one in answer.get("cdi_devices", ())),
    )


def by_variable(names: str, **more: str) -> Json:
    return {"envs": {VARIABLE: names, **more}}


def by_mounts(*names: str) -> Json:
    mounts = [{"container_path": f"{MARKERS}/{name}", "host_path": "/dev/null"} for name in names]
    return {"envs": {VARIABLE: MARKERS}, "mounts": mounts}


def entry(spec: Json, answer: Json, **changes: object) -> Json:
    """For the container of a bundle of containerd's."""
    return {
        "PodUID": spec["annotations"][CRI + "sandbox-uid"],
        "ContainerName": spec["annotations"][CRI + "container-name"],
        "ResourceName": "nvidia.com/gpu",
        "DeviceIDs": {"-1": ["slice-0"]},
        "AllocResp": base64.b64encode(encode(answer)).decode(),
        **changes,
    }


def checkpoint(*entries: Json) -> str:
    data: Json = {"PodDeviceEntries": list(entries) or None, "RegisteredDevices": {}}
    return json.dumps({"Data": data, "Checksum": 0})
