"""Calls a daemon of this machine at its socket, by gRPC or by plain HTTP."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import httpx2
from pure_protobuf.message import BaseMessage

from ociwrap.base.errors import Failure

_Message = TypeVar("_Message", bound=BaseMessage)
_FRAME = struct.Struct(">BI")  # gRPC's: whether a message is compressed, and its length


@dataclass(frozen=True)
class Service:
    """Its methods raise Failure."""

    name: str
    socket: str  # as the node names it
    reached_at: Path  # which differs from within the agent's pod
    seconds: int = 5

    def call(self, method: str, request: BaseMessage, answer: type[_Message]) -> _Message:
        """Make a gRPC call. grpcio is large, and does not suit the agent's `fork`."""
        body = _FRAME.pack(0, len(message := bytes(request))) + message
        response = self._request("POST", method, body)
        if not response.content:
            cause = unquote(response.headers.get("grpc-message", ""))
            raise Failure(f"{self.name} fails {method.rpartition('/')[2]}: {cause}")
        return answer.loads(response.content[_FRAME.size :])

    def get(self, path: str) -> str:
        return self._request("GET", path).text

    def _request(self, method: str, path: str, grpc: bytes | None = None) -> httpx2.Response:
        socket = str(self.reached_at)
        transport = httpx2.HTTPTransport(uds=socket, verify=False, http1=not grpc, http2=bool(grpc))
        headers = {"content-type": "application/grpc", "te": "trailers"} if grpc else {}
        try:
            with httpx2.Client(transport=transport, timeout=self.seconds) as client:
                url = f"http://localhost/{path}"
                return client.request(method, url, content=grpc, headers=headers).raise_for_status()
        except httpx2.HTTPError as error:
            raise Failure(f"{self.name} does not answer at {self.socket}: {error}") from None
