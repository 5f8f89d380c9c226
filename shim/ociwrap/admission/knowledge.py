"""What the webhook knows of the cluster, kept current by watches."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import httpx2
import msgspec

from ociwrap.admission.mirror import Mirror
from ociwrap.admission.objects import ConfigMap, Node, Object, RuntimeClass
from ociwrap.admission.offers import HANDLER_LABEL, offers_in
from ociwrap.admission.prospects import Cluster

_STALE_SECONDS = 60  # after which a node that was joining may no longer be
_LABELS_SECONDS = 1
_MOST_NAMESPACES = 1000


class Knowledge:
    def __init__(self, session: httpx2.Client, handler: str, version: str) -> None:
        self._session = session
        self._cluster, self._lock = Cluster(handler, version), threading.Lock()
        self._unseen = {"nodes", "classes", "offers"}
        self._labels: dict[str, tuple[float, dict[str, str]]] = {}

    def watches(self, namespace: str) -> dict[str, Callable[[], None]]:
        """Give the steps that keep it current, each of which is to be repeated."""
        session, config_maps = self._session, f"/api/v1/namespaces/{namespace}/configmaps"
        nodes = Mirror(session, "/api/v1/nodes", Node, self.see_nodes)
        classes = Mirror(
            session, "/apis/node.k8s.io/v1/runtimeclasses", RuntimeClass, self.see_classes
        )
        offers = Mirror(
            session, config_maps, ConfigMap, self.see_config_maps, labelSelector=HANDLER_LABEL
        )
        return {
            "watch the Nodes": partial(self._follow, "nodes", nodes),
            "watch the RuntimeClasses": partial(self._follow, "classes", classes),
            "watch the policies": partial(self._follow, "offers", offers),
        }

    def _follow(self, part: str, mirror: Mirror[Any]) -> None:
        try:
            mirror.follow()
        except httpx2.HTTPError:
            with self._lock:  # what it knew may be out of date, and so deny what is now allowed
                self._unseen.add(part)
            raise

    def see_nodes(self, nodes: dict[str, Node]) -> None:
        self._change(nodes=nodes)

    def see_classes(self, classes: dict[str, RuntimeClass]) -> None:
        self._change(classes=classes)

    def see_config_maps(self, config_maps: dict[str, ConfigMap]) -> None:
        """A rollout takes hours, and only this memory then has the policy that it replaces."""
        offers, before = offers_in(config_maps), self._cluster
        # A node may be taking the last offer just now.
        wanted = before.hashes_in_use() | {
            one.policy["hash"] for one in before.offers.values() if one.policy
        }
        policies = {key: policy for key, policy in before.policies.items() if key in wanted}
        policies |= {one.policy["hash"]: one.policy for one in offers.values() if one.policy}
        self._change(offers=offers, policies=policies)

    def _change(self, **parts: Any) -> None:
        with self._lock:
            self._cluster = replace(self._cluster, moment=time.time(), **parts)
            self._unseen -= parts.keys()

    @property
    def is_complete(self) -> bool:
        return not self._unseen

    @property
    def cluster(self) -> Cluster:
        if time.time() - self._cluster.moment > _STALE_SECONDS:
            self._change()
        return self._cluster

    def recent_labels(self, namespace: str) -> dict[str, str] | None:
        moment, labels = self._labels.get(namespace, (0.0, None))
        return labels if time.monotonic() - moment < _LABELS_SECONDS else None

    def ask_for_labels(self, namespace: str, seconds: float) -> dict[str, str]:
        """Raises httpx2.HTTPError."""
        answer = self._session.get(f"/api/v1/namespaces/{namespace}", timeout=seconds)
        labels = msgspec.json.decode(answer.raise_for_status().content, type=Object).metadata.labels
        if len(self._labels) >= _MOST_NAMESPACES:
            self._labels.clear()
        self._labels[namespace] = time.monotonic(), labels
        return labels
