"""Grants the driver's device nodes, and makes those that the host lacks."""

from __future__ import annotations

from ociwrap.base.lean import is_within
from ociwrap.decision.granting import grant_node
from ociwrap.nvidia.image_loader import loader_plan
from ociwrap.oci.access import destination, is_bind, items
from ociwrap.steps.devices.links import ensure_link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.linux.devices import Devices
    from ociwrap.nvidia.driver import Driver
    from ociwrap.nvidia.kernel import Gpu


class DriverNodes:
    def __init__(self, case: Case, driver: Driver) -> None:
        self.driver = driver
        self._case = case

    def grant(self, names: list[str]) -> str:
        """Grant the device nodes of these names below dev/ that exist, and list those added."""
        added = []
        for name in names:
            if device := self.driver.device(name):
                path, host_path = f"/dev/{name}", self.driver.host_path(name)
                self.ensure_on_host(name, device)
                if grant_node(self._case, device, path, host_path):
                    added.append(path)
        return ", ".join(added)

    def can_give(self, name: str) -> bool:
        """Whether the host has the device node, or can get it, if the runtime is to bind it."""
        case = self._case
        if not case.binds_device_nodes or case.host.stat(self.driver.host_path(name)):
            return True
        return bool(self.driver.kernel.node_permissions()) and not case.is_rootless()

    def name_by_path(self, gpu: Gpu, names: list[str]) -> bool:
        """Give DRM nodes udev's names too, as second device nodes that a hook turns into links."""
        volumes = filter(is_bind, items(self._case.spec, "mounts") if names else ())
        if any(is_within("/dev/dri/by-path", destination(mount)) for mount in volumes):
            return False  # they would be made in the host's own directory
        is_added = False
        for name in names:
            if device := self.driver.device(name):
                kind = "card" if name.startswith("dri/card") else "render"
                path = f"/dev/dri/by-path/pci-{gpu.address}-{kind}"
                if grant_node(self._case, device, path, self.driver.host_path(name)):
                    is_added = True
                loader_plan(self._case).device_links[path] = f"../{name.removeprefix('dri/')}"
        return is_added

    def ensure_on_host(self, name: str, device: Devices) -> None:
        """Plan the host's device node, which a user namespace needs, and its link for systemd."""
        host_path = self._case.plan.host_nodes[device.numbers] = self.driver.host_path(name)
        if name.startswith("nvidia"):  # udev sees to the others
            if not self._case.host.stat(host_path):
                self._make(name, device)
            ensure_link(self._case, self.driver.dev_root, device, host_path)

    def _make(self, name: str, device: Devices) -> None:
        root, permissions = self.driver.dev_root, self.driver.kernel.node_permissions()
        if not permissions:
            return
        mode, uid, gid = (0o444, 0, 0) if name.startswith("nvidia-caps/") else permissions
        if name in (f"nvidia-caps/nvidia-cap{n}" for n in (1, 2)):  # MIG's config and monitor
            mode = 0o400

        def make() -> None:
            self._case.host.open_tree(root).make_node(f"/dev/{name}", device, mode, uid, gid)

        message = f"made the host's node {self.driver.host_path(name)}"
        work = f"make the host's node {self.driver.host_path(name)}", make
        self._case.effect("nvidia.host-node", "linux.devices", message, work, is_needed=False)
