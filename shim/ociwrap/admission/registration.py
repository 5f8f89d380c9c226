"""Keeps the two parts of the webhook's registration that the chart cannot know.

They are the certificates that the API server is to trust, and the namespaces that it may skip.
"""

import base64
import json
import re
import time
from datetime import UTC, datetime, timedelta

import httpx2

from ociwrap.admission import metrics
from ociwrap.admission.certificate import bundle_with, new_certificate
from ociwrap.admission.objects import WebhookConfiguration
from ociwrap.base.types import Json

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
_CONDITION = "is-not-exempt"
_PLAIN_GLOB = re.compile(r"[-a-z0-9*?]+")
# For every API server to learn of a certificate before it is shown one.
_SPREAD_SECONDS = 2


def exempting(globs: list[str]) -> str:
    """Write the condition in CEL. The server itself passes over a namespace of any other glob."""
    patterns = [
        glob.replace("?", ".").replace("*", ".*") for glob in globs if _PLAIN_GLOB.fullmatch(glob)
    ]
    return f"!request.namespace.matches('^({'|'.join(patterns)})$')"


class Registration:
    def __init__(self, session: httpx2.Client, name: str, host: str, use: timedelta) -> None:
        self._session, self._name, self._host, self._use = session, name, host, use
        self._stored: WebhookConfiguration | None = None
        self.serving = self._newest = new_certificate(host, use)
        self._published: float | None = None  # since when the newest has been in the bundle
        self.is_trusted = False  # an API server could call this replica

    def see(self, configurations: dict[str, WebhookConfiguration]) -> None:
        self._stored = configurations.get(self._name)

    def keep(self, exempt: list[str]) -> None:
        """Take the next step, if one is due. Raises httpx2.HTTPError."""
        if datetime.now(UTC) >= self._newest.renewal:
            self._newest, self._published = new_certificate(self._host, self._use), None
        if not ((stored := self._stored) and stored.webhooks):
            return
        if patch := self._patch_for(stored, exempting(exempt)):
            self._send(patch)
            return
        self._published = self._published or time.monotonic()
        if time.monotonic() - self._published >= _SPREAD_SECONDS:
            self.serving, self.is_trusted = self._newest, True
            metrics.EXPIRY.set(self.serving.public.not_valid_after_utc.timestamp())

    def _patch_for(self, stored: WebhookConfiguration, condition: str) -> Json | None:
        webhook = stored.webhooks[0]
        bundle = bundle_with(webhook.client_config.ca_bundle, [self.serving, self._newest])
        conditions = {one.name: one.expression for one in webhook.match_conditions}
        if (bundle, condition) == (webhook.client_config.ca_bundle, conditions.get(_CONDITION)):
            return None
        changed = {
            "name": webhook.name,
            "clientConfig": {"caBundle": base64.b64encode(bundle).decode()},
            "matchConditions": [{"name": _CONDITION, "expression": condition}],
        }
        # With the version, it fails if another replica has added its own meanwhile.
        version = stored.metadata.resource_version
        return {"metadata": {"resourceVersion": version}, "webhooks": [changed]}

    def _send(self, patch: Json) -> None:
        answer = self._session.patch(
            f"{CONFIGURATIONS}/{self._name}",
            params={"fieldManager": "ociwrap-admission"},
            headers={"Content-Type": "application/strategic-merge-patch+json"},
            content=json.dumps(patch),
        )
        if answer.status_code != httpx2.codes.CONFLICT:
            answer.raise_for_status()
