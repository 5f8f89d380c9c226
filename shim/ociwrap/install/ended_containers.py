"""The configs of containers that have ended, such as init containers. Their bundles are gone."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ociwrap.base.errors import Failure
from ociwrap.install import cri_messages as cri
from ociwrap.install.engines import PodEngine
from ociwrap.install.local_calls import Service


def configs_of_ended(config: PodEngine, ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each id with its config as the engine made it. One that never started is left out."""
    service = Service(config.name, str(config.socket), config.socket)
    for container_id in ids:
        with suppress(Failure, KeyError, ValueError):  # it is a sandbox, or has been removed
            request = cri.ById(container_id, verbose=True)
            found = service.call(f"{cri.RUNTIME}/ContainerStatus", request, cri.ContainerStatus)
            if found.status.started_at > 0:
                yield container_id, json.dumps(found.parsed("info")["runtimeSpec"]).encode()
