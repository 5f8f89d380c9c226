"""A stand-in for NVIDIA's DRA driver. It speaks to the real kubelet.

Like the real one, it writes a CDI file for each claim, with the driver's files, NVIDIA's hooks and
a device named after the claim. A claim's name is that of its GPU: gpu-INDEX.
Usage: python -m integration.lab.dra_driver KUBELET_ROOT NVIDIA_CDI_FILE
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import grpc  # type: ignore[import-untyped]
from pure_protobuf.annotations import Field
from pure_protobuf.message import BaseMessage

from tests.support import cdi_files
from tests.support.kubelet import message

NAME, POOL = "gpu.nvidia.com", "localhost"
_KIND = f"k8s.{NAME}/claim"


@dataclass
class _Claim(BaseMessage):
    uid: Annotated[str, Field(2)] = ""
    name: Annotated[str, Field(3)] = ""

    @property
    def file(self) -> Path:
        return Path(f"/var/run/cdi/k8s.{NAME}-claim_{self.uid}.yaml")


@dataclass
class _Claims(BaseMessage):
    items: Annotated[list[_Claim], Field(1)] = field(default_factory=list)


def main(kubelet_root: str, template: str) -> None:
    document = json.loads(Path(template).read_text())
    for hook in document["containerEdits"]["hooks"]:  # the real one copies its hook there
        hook["path"] = f"{kubelet_root}/plugins/{NAME}/nvidia-cdi-hook"
    socket = f"{kubelet_root}/plugins_registry/{NAME}-reg.sock"

    def prepare_one(claim: _Claim) -> bytes:
        name = f"{claim.uid}-{claim.name}"
        device = document["devices"][int(claim.name.removeprefix("gpu-"))] | {"name": name}
        cdi_files.write(claim.file, document | {"kind": _KIND, "devices": [device]})
        return message((1, message((1, "gpu"), (2, POOL), (3, claim.name), (4, f"{_KIND}={name}"))))

    def prepare(request: bytes, context: object) -> bytes:
        claims = _Claims.loads(request).items
        return message(*((1, message((1, one.uid), (2, prepare_one(one)))) for one in claims))

    def unprepare(request: bytes, context: object) -> bytes:
        claims = _Claims.loads(request).items
        for claim in claims:
            claim.file.unlink(missing_ok=True)
        return message(*((1, message((1, one.uid), (2, b""))) for one in claims))

    def registered(request: bytes, context: object) -> bytes:
        print("watched", flush=True)
        return b""

    info = message((1, "DRAPlugin"), (2, NAME), (3, socket), (4, "v1.DRAPlugin"))
    services = {
        "pluginregistration.Registration": {
            "GetInfo": lambda *_: info,
            "NotifyRegistrationStatus": registered,
        },
        "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
            "NodePrepareResources": prepare,
            "NodeUnprepareResources": unprepare,
        },
    }
    server = grpc.server(ThreadPoolExecutor(4))
    for service, methods in services.items():
        handlers = {name: grpc.unary_unary_rpc_method_handler(f) for name, f in methods.items()}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    print(os.getpid(), flush=True)
    server.add_insecure_port(f"unix://{socket}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
