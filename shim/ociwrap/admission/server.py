"""Starts the webhook's parts in its pod, and serves until it is told to end."""

import ssl
import time
from datetime import timedelta
from importlib.metadata import version

import httpx2
import uvicorn
from prometheus_client import start_http_server

from ociwrap.admission import metrics
from ociwrap.admission.app import App
from ociwrap.admission.knowledge import Knowledge
from ociwrap.admission.mirror import Mirror
from ociwrap.admission.objects import WebhookConfiguration
from ociwrap.admission.registration import CONFIGURATIONS, Registration
from ociwrap.fleet import api
from ociwrap.fleet.options import object_name

# The chart's admission.yaml has these too. GKE's firewall lets its API servers reach no other.
PORT, METRICS_PORT = 10250, 9743
# Longer than the API server keeps an idle connection, or it could send on one that is closing.
_IDLE_SECONDS = 120


def names_of(handler: str) -> tuple[str, str]:
    """Name the ValidatingWebhookConfiguration and the Service, as the chart does."""
    stem = object_name(handler)
    return f"{stem}.admission", f"{stem}-admission"[:63].removesuffix("-")


def serve(handler: str, address: str, certificate_use: timedelta) -> None:
    session, namespace = api.open_session(), (api.ACCOUNT / "namespace").read_text()
    name, service = names_of(handler)
    knowledge = Knowledge(session, handler, version("ociwrap"))
    registration = Registration(session, name, f"{service}.{namespace}.svc", certificate_use)
    for what, step in knowledge.watches(namespace).items():
        api.keep_doing(what, step)
    _keep_registered(session, name, registration, knowledge)

    def is_ready() -> bool:
        return knowledge.is_complete and registration.is_trusted

    metrics.READY.set_function(is_ready)
    metrics.UNKNOWN.set_function(lambda: knowledge.cluster.nodes_with_unknown_policy)
    start_http_server(METRICS_PORT, address, metrics.REGISTRY)
    uvicorn.run(
        App(knowledge, is_ready),
        host=address,
        port=PORT,
        ssl_context_factory=lambda *_: _following(registration),
        interface="asgi3",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        log_level="error",
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=5,
    )


def _keep_registered(
    session: httpx2.Client, name: str, registration: Registration, knowledge: Knowledge
) -> None:
    def keep() -> None:
        cluster = knowledge.cluster
        offer = cluster.offers.get(cluster.handler)
        if knowledge.is_complete:
            policy = offer and offer.policy
            registration.keep(policy["settings"]["exempt-namespaces"] if policy else [])
        time.sleep(0.5)

    own = f"metadata.name={name}"
    mirror = Mirror(
        session, CONFIGURATIONS, WebhookConfiguration, registration.see, fieldSelector=own
    )
    api.keep_doing(f"watch the ValidatingWebhookConfiguration {name}", mirror.follow)
    api.keep_doing("publish the certificate", keep)


def _following(registration: Registration) -> ssl.SSLContext:
    """Make a context that hands each new connection to the certificate of that moment."""

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = registration.serving.context

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.sni_callback = choose
    return context
