"""A stand-in for NVIDIA's device plugin, which needs a GPU. It speaks to the real kubelet.

It has one GPU, and allocates it as the real plugin did under each DEVICE_LIST_STRATEGY. Those
answers are in tests/data/device-plugin.json. Usage: device_plugin.py ANSWERS
"""

import json
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]

_DIRECTORY, _SOCKET = "/var/lib/kubelet/device-plugins", "nvidia-gpu.sock"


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


def allocation(answer: dict[str, Any]) -> bytes:
    def table(number: int, name: str) -> list[tuple[int, bytes]]:
        return [(number, message((1, k), (2, v))) for k, v in answer.get(name, {}).items()]

    mounts = (
        (2, message((1, one["container_path"]), (2, one["host_path"]), (3, "read_only" in one)))
        for one in answer.get("mounts", ())
    )
    devices = ((5, message((1, one["name"]))) for one in answer.get("cdi_devices", ()))
    return message((1, message(*table(1, "envs"), *mounts, *table(4, "annotations"), *devices)))


def main(answers_path: str) -> None:
    recorded = json.loads(Path(answers_path).read_text())
    extras = "+extras" if os.environ.get("GDRCOPY_ENABLED") else ""
    answer = recorded["answers"][os.environ.get("DEVICE_LIST_STRATEGY", "envvar") + extras]

    def list_and_watch(request: bytes, context: object) -> Iterator[bytes]:
        yield message((1, message((1, recorded["gpu"]), (2, "Healthy"))))
        print("watched", flush=True)
        threading.Event().wait()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: allocation(answer)),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(f"unix://{_DIRECTORY}/{_SOCKET}")
    server.start()
    print(os.getpid(), flush=True)
    with grpc.insecure_channel(f"unix://{_DIRECTORY}/kubelet.sock") as kubelet:
        register = kubelet.unary_unary("/v1beta1.Registration/Register")
        register(message((1, "v1beta1"), (2, _SOCKET), (3, "nvidia.com/gpu")), timeout=60)
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
