"""A stand-in for Kubernetes' API server, on loopback. It only lists, in pages."""

import gzip
import json
import ssl
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support.specs import Json

TOKEN = "stand-in-token"
OTHER_NAME = "api.invalid"  # in its certificate, and in no DNS
_COMPRESSED_FROM = 128 * 1024  # as the real one has it


class Request(NamedTuple):
    plural: str
    namespace: str
    query: dict[str, str]
    headers: Message
    has_certificate: bool

    @property
    def is_for_metadata(self) -> bool:
        return "as=PartialObjectMetadataList" in self.headers.get("Accept", "")


class Answer(NamedTuple):
    code: int
    body: bytes
    headers: tuple[tuple[str, str], ...] = ()


def failure(code: int, message: str = "", **metadata: str) -> Answer:
    status = {"kind": "Status", "metadata": metadata, "message": message, "code": code}
    return Answer(code, json.dumps(status).encode())


def make_certificate(directory: Path, names: str = f"IP:127.0.0.1,DNS:{OTHER_NAME}") -> Path:
    """One file, with its key, is the authority, the server and any client."""
    directory.mkdir(exist_ok=True)
    command = ["openssl", "req", "-x509", "-days", "2", "-config", "/dev/null", "-nodes"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", "/CN=stand-in"]
    command += ["-addext", f"subjectAltName={names}", "-keyout", "-"]
    path = directory / "stand-in.pem"
    path.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return path


class StandInApi:
    def __init__(self, certificate: Path, port: int) -> None:
        self.certificate, self.port = certificate, port
        self.url = f"https://127.0.0.1:{port}"
        self.token = TOKEN
        self.requests: list[Request] = []
        self.interfere: Callable[[Request], Answer | None] = lambda request: None
        self._objects: dict[str, list[Json]] = defaultdict(list)
        self._pages: dict[str, Answer] = {}  # so that a benchmark times the client

    def add(self, *objects: Json) -> None:
        self._pages.clear()
        for one in objects:
            plural = one["kind"].lower() + ("es" if one["kind"].endswith("s") else "s")
            self._objects[plural].append(one)

    def kubeconfig(self, user: Json | None = None, **cluster: object) -> Json:
        usual = {"server": self.url, "certificate-authority": str(self.certificate)}
        return {
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "stand-in", "user": "reader"}}],
            "clusters": [{"name": "stand-in", "cluster": usual | cluster}],
            "users": [{"name": "reader", "user": {"token": TOKEN} if user is None else user}],
        }

    def answer(self, request: Request) -> Answer:
        self.requests.append(request)
        if other := self.interfere(request):
            return other
        has_token = request.headers.get("Authorization") == f"Bearer {self.token}"
        if not (has_token or request.has_certificate):
            return failure(401, "Unauthorized")
        key = repr((request.plural, request.namespace, request.query, request.is_for_metadata))
        if key not in self._pages:
            self._pages[key] = self._page(request)
        return self._pages[key]

    def _page(self, request: Request) -> Answer:
        found = [one for one in self._objects[request.plural] if _is_selected(one, request)]
        start = int(request.query.get("continue", 0))
        end = start + int(request.query.get("limit", len(found)))
        items: list[Json] | None = found[start:end]
        if request.is_for_metadata:  # the real one gives null for none
            items = [{"metadata": one["metadata"]} for one in found[start:end]] or None
        metadata = {"continue": str(end)} if end < len(found) else {}
        body = json.dumps({"metadata": metadata, "items": items}, separators=(",", ":")).encode()
        if len(body) < _COMPRESSED_FROM:
            return Answer(200, body)
        return Answer(200, gzip.compress(body, 1), (("Content-Encoding", "gzip"),))


def _is_selected(one: Json, request: Request) -> bool:
    metadata = one["metadata"]
    if request.namespace and metadata["namespace"] != request.namespace:
        return False
    labels = {f"{key}={value}" for key, value in metadata.get("labels", {}).items()}
    if not labels.issuperset(filter(None, request.query.get("labelSelector", "").split(","))):
        return False
    phase = one.get("status", {}).get("phase")
    return f"status.phase!={phase}" not in request.query.get("fieldSelector", "").split(",")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        _, _, scope = url.path.partition("/namespaces/")
        is_known = isinstance(self.connection, ssl.SSLSocket) and self.connection.getpeercert()
        request = Request(
            plural=url.path.rpartition("/")[2],
            namespace=scope.partition("/")[0],
            query=dict(parse_qsl(url.query)),
            headers=self.headers,
            has_certificate=bool(is_known),
        )
        answer = self.server.api.answer(request)
        self.send_response(answer.code)
        for name, value in (*answer.headers, ("Content-Length", str(len(answer.body)))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *arguments: object) -> None:
        """Say nothing: a test reads the program's own stderr."""


@contextmanager
def serving(server: ThreadingHTTPServer) -> Iterator[None]:
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


@contextmanager
def open_stand_in_api(certificate: Path, has_tls: bool = True) -> Iterator[StandInApi]:
    server: Any = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    if has_tls:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(certificate)
        context.verify_mode = ssl.CERT_OPTIONAL
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.api = StandInApi(certificate, server.server_port)
    with serving(server):
        yield server.api
