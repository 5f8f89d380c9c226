"""The chart and its webhook on a real API server. The Nodes are only objects: no kubelet runs."""

import base64
import json

from cryptography import x509

from integration.lab.cluster import ControlPlane
from integration.lab.components import HELMS, need
from integration.lab.fleet import quick_chart
from integration.lab.kubelet import NODE_ADDRESS, add_node_address
from integration.lab.lab import Lab
from ociwrap.admission.registration import CONFIGURATIONS
from ociwrap.admission.server import METRICS_PORT, PORT
from ociwrap.fleet.api import ACCOUNT
from tests.support.programs import OCIWRAP
from tests.support.specs import Json

CONFIGURATION = "validatingwebhookconfiguration/ociwrap.admission"


def certificates(cluster: ControlPlane) -> list[x509.Certificate]:
    """List those that the API server trusts for the webhook."""
    [webhook] = cluster.read(f"{CONFIGURATIONS}/ociwrap.admission")["webhooks"]
    return x509.load_pem_x509_certificates(base64.b64decode(webhook["clientConfig"]["caBundle"]))


class WebhookServer(ControlPlane):
    key_identifiers = ("subjectKeyIdentifier=hash", "authorityKeyIdentifier=keyid")

    def __init__(self, lab: Lab) -> None:
        add_node_address(lab)
        super().__init__(lab, with_controllers=False)
        self._chart = quick_chart(lab.work)

    def install(self, handler: str = "ociwrap", **values: object) -> None:
        """Install a release, or upgrade it."""
        values = {"image": {"repository": "a"}, "handler": handler, "default": True, **values}
        (path := self.lab.work / "values.json").write_text(json.dumps(values))
        own = f"--kubeconfig={self.kubeconfig}", "--namespace=kube-system", f"--values={path}"
        self.lab.output(need(HELMS[4]), "upgrade", "--install", handler, self._chart, *own)

    def start_webhook(self) -> None:
        """Run one replica as its pod would, with its account's token."""
        lab = self.lab
        token = self.kubectl("-n", "kube-system", "create", "token", "ociwrap.admission")
        authority = (lab.work / "certificate.pem").read_text()
        lab.output("mkdir", "-p", ACCOUNT)
        for name, text in {"token": token, "ca.crt": authority, "namespace": "kube-system"}.items():
            lab.output("tee", ACCOUNT / name, input=text)
        pod = "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=6443"
        lab.start("webhook", "env", *pod, OCIWRAP, "admission", f"--address={NODE_ADDRESS}")
        self.create(
            "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices",
            {"name": "webhook", "labels": {"kubernetes.io/service-name": "ociwrap-admission"}},
            addressType="IPv4",
            endpoints=[{"addresses": [NODE_ADDRESS], "conditions": {"ready": True}}],
            ports=[{"name": "https", "port": PORT}],
        )
        lab.wait_for("the webhook", lambda: self.metrics().get("ociwrap_admission_ready"))

    def add_node(self, node: Json) -> None:
        self.create("/api/v1/nodes", **node)

    def patch_as(self, user: str, path: str, patch: list[Json]) -> str:
        """kubectl would read the object first, which the user may not."""
        headers = {"Impersonate-User": user, "Content-Type": "application/json-patch+json"}
        return self._api.patch(path, headers=headers, content=json.dumps(patch)).text

    def metrics(self) -> dict[str, float]:
        return self.lab.metrics(NODE_ADDRESS, METRICS_PORT)
