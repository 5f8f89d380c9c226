"""The agent's client for the API server, and its threads that talk to it."""

import os
import random
import socket
import ssl
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import httpx2
from lightkube import Client, KubeConfig

from ociwrap.base.errors import complain
from ociwrap.fleet import metrics

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LONGEST_PAUSE = 30
# A watch is silent for minutes, so only the kernel can notice that its server has gone.
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3),
]


class _Transport(httpx2.HTTPTransport):
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        metrics.REQUESTS.labels(request.method).inc()
        # lightkube resumes a watch from the last version that it saw. That of one quiet object
        # soon expires, and after a restore of etcd the server would wait for it in silence.
        if "watch" in request.url.params:
            request.url = request.url.copy_set_param("resourceVersion", "0")
        return super().handle_request(request)


def _trust() -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    # From 3.13 on Python wants key identifiers, which older clusters' authorities lack.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def connect() -> Client:
    transport = _Transport(verify=_trust(), socket_options=_KEEP_ALIVE)
    config = KubeConfig.from_service_account(ACCOUNT)
    return Client(config, field_manager="ociwrap-agent", transport=transport, trust_env=False)


def open_session() -> httpx2.Client:
    """Connect without lightkube's models, which cost too much for thousands of objects."""

    def sign(request: httpx2.Request) -> httpx2.Request:
        # The kubelet replaces the token before it expires.
        request.headers["Authorization"] = f"Bearer {(ACCOUNT / 'token').read_text().strip()}"
        return request

    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    return httpx2.Client(
        base_url=httpx2.URL(scheme="https", host=host, port=int(port)),
        auth=sign,
        transport=httpx2.HTTPTransport(verify=_trust(), socket_options=_KEEP_ALIVE),
        timeout=_LONGEST_PAUSE,
        trust_env=False,
    )


def in_background(work: Callable[[], None]) -> None:
    """Without one of its threads the agent would say too little, so it ends, to be restarted."""

    def run() -> None:
        try:
            work()
        except Exception:
            traceback.print_exc()
            os._exit(1)

    threading.Thread(target=run, daemon=True).start()


def keep_doing(what: str, step: Callable[[], None]) -> None:
    """Repeat a step in the background. While it fails, wait longer, and not as other nodes do."""

    def repeat() -> None:
        pause, last_cause = 1, None
        while True:
            started = time.monotonic()
            try:
                step()
                pause, last_cause = 1, None
            except httpx2.HTTPError as error:
                cause, _, _ = str(error).partition("\n")
                if cause != last_cause:
                    complain(f"cannot {what}: {cause}; trying again")
                last_cause = cause
                has_worked = time.monotonic() - started > 2 * _LONGEST_PAUSE
                pause = 1 if has_worked else min(2 * pause, _LONGEST_PAUSE)
                time.sleep(random.uniform(pause / 2, pause))

    in_background(repeat)
