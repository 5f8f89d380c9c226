"""The hosts whose GPU no ordinary driver serves, and that need a CDI file of NVIDIA's making."""

from __future__ import annotations

from ociwrap.base.lean import join_path
from ociwrap.nvidia.kernel import NeedsCdiFile, NoDriver

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.host.host import Host
    from ociwrap.policy.settings import Settings

# For each, the device node through which all of its GPUs are reached.
GATEWAYS = {"WSL2": "dev/dxg", "Jetson": "dev/nvmap"}


def explain(error: NoDriver, host: Host, settings: Settings) -> NoDriver:
    """Return a better error for a driver that was not found, if this host has none by design."""
    root = settings["nvidia.driver-root"] or "/"
    if host.stat(join_path(settings["nvidia.dev-root"] or "/", GATEWAYS["WSL2"])):
        return NeedsCdiFile("WSL2")
    libraries = f"usr/lib/{host.uname().machine}-linux-gnu"
    signs = [f"{libraries}/{place}libcuda.so.1.1" for place in ("", "nvidia/", "tegra/")]
    if any(host.stat(join_path(root, sign)) for sign in ("etc/nv_tegra_release", *signs)):
        return NeedsCdiFile("Jetson")
    return error
