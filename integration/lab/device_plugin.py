"""A stand-in for NVIDIA's device plugin, which needs a GPU. It speaks to the real kubelet.

It allocates each GPU as the real plugin did one under each DEVICE_LIST_STRATEGY. Those answers are
in tests/data/device-plugin.json. Usage: python -m integration.lab.device_plugin ANSWERS [GPU...]
"""

import json
import os
import re
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc  # type: ignore[import-untyped]

from tests.support.kubelet import encode, message
from tests.support.specs import Json

_DIRECTORY = "/var/lib/kubelet/device-plugins"


def answer_for(gpus: list[str], recorded: Json, recorded_gpu: str) -> Json:
    """Repeat each entry of a list, and each word of a text, that names the recorded GPU."""

    def for_each(text: str) -> str:
        named = (text.replace(recorded_gpu, gpu) for gpu in gpus)
        return ",".join(dict.fromkeys(named))

    return {
        name: {key: for_each(text) for key, text in part.items()}
        if isinstance(part, dict)
        else json.loads(f"[{','.join(for_each(json.dumps(one)) for one in part)}]")
        for name, part in recorded.items()
    }


def main(answers_path: str, *gpus: str) -> None:
    recorded = json.loads(Path(answers_path).read_text())
    extras = "+extras" if os.environ.get("GDRCOPY_ENABLED") else ""
    answer = recorded["answers"][os.environ.get("DEVICE_LIST_STRATEGY", "envvar") + extras]
    resource = recorded.get("resource", "nvidia.com/gpu")
    socket = re.sub(r"\..*/", "-", resource) + ".sock"
    gpus = gpus or (recorded["gpu"],)

    def list_and_watch(request: bytes, context: object) -> Iterator[bytes]:
        yield message(*((1, message((1, gpu), (2, "Healthy"))) for gpu in gpus))
        print("watched", flush=True)
        threading.Event().wait()

    def allocate(request: bytes, context: object) -> bytes:
        chosen = [gpu for gpu in gpus if gpu.encode() in request]
        return message((1, encode(answer_for(chosen, answer, recorded["gpu"]))))

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(f"unix://{_DIRECTORY}/{socket}")
    server.start()
    print(os.getpid(), flush=True)
    with grpc.insecure_channel(f"unix://{_DIRECTORY}/kubelet.sock") as kubelet:
        register = kubelet.unary_unary("/v1beta1.Registration/Register")
        register(message((1, "v1beta1"), (2, socket), (3, resource)), timeout=60)
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
