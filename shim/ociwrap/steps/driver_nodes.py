"""Grants the driver's device nodes, and makes those that the host lacks."""

from __future__ import annotations

from ociwrap.steps.device_links import ensure_link
from ociwrap.steps.granting import grant_node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.devices import Devices
    from ociwrap.host import Host
    from ociwrap.nvidia.driver import Driver


class DriverNodes:
    def __init__(self, driver: Driver, host: Host, decision: Decision) -> None:
        self.driver = driver
        self._host = host
        self._decision = decision

    def grant(self, names: list[str]) -> str:
        """Names are below dev/, and those with no device are skipped. Lists what was added."""
        added = []
        for name in names:
            if device := self.driver.device(name):
                path, host_path = f"/dev/{name}", self.driver.host_path(name)
                self.ensure_on_host(name, device)
                if grant_node(self._decision.spec, self._decision, device, path, host_path):
                    added.append(path)
        return ", ".join(added)

    def ensure_on_host(self, name: str, device: Devices) -> None:
        """A user namespace needs the host's node, and runc 1.1 under systemd needs its link."""
        host_path = self._decision.host_nodes[device.numbers] = self.driver.host_path(name)
        if name.startswith("nvidia"):  # udev sees to the others
            if not self._host.stat(host_path):
                self._make(name, device)
            ensure_link(self.driver.dev_root, device, host_path, self._host, self._decision)

    def _make(self, name: str, device: Devices) -> None:
        root, permissions = self.driver.dev_root, self.driver.kernel.node_permissions()
        if not permissions:
            return
        mode, uid, gid = (0o444, 0, 0) if name.startswith("nvidia-caps/") else permissions
        if name in (f"nvidia-caps/nvidia-cap{n}" for n in (1, 2)):  # MIG's config and monitor
            mode = 0o400

        def make() -> None:
            from ociwrap.image.root import ImageRoot

            ImageRoot(root).make_node(f"/dev/{name}", device, mode, uid, gid)

        message = f"made the host's node {self.driver.host_path(name)}"
        self._decision.effect("nvidia.host-node", "linux.devices", message, make, is_needed=False)
