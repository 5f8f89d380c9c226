"""Each key's risk, for `create`, which cannot import keys.py.

`make generate` writes this file.
"""

from __future__ import annotations

from ociwrap.policy import risks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ociwrap.policy.types import Risk

RISKS: dict[str, Callable[[Any], Risk | None]] = {
    "exempt-namespaces": risks.root,
    "devices.on-violation": risks.of_filter,
    "devices.allow": risks.of_device,
    "devices.allow-bind": risks.of_device,
    "gates.privileged": risks.root,
    "gates.allow-capabilities": risks.root,
    "gates.only-capabilities": risks.of_capability,
    "gates.allow-sysfs-binds": risks.of_sysfs_bind,
    "gates.writable-cgroups": risks.root,
    "gates.system-binds": risks.root,
    "gates.allow-system-binds": risks.of_system_bind,
    "gates.host-pid": risks.root,
    "gates.host-mount": risks.root,
    "gates.unmasked-proc": risks.root,
    "gates.allow-ro-binds": risks.of_readable_bind,
    "gates.allow-rw-binds": risks.of_writable_bind,
    "gates.allow-hooks": risks.root,
    "gates.allow-mount-types": risks.of_mount_type,
    "gates.allow-runtime-annotations": risks.root,
    "nvidia.require-allocation": risks.any_device_if_off,
    "nvidia.visible-devices-as-volume-mounts": risks.any_device,
    "nvidia.visible-devices-envvar-when-unprivileged": risks.any_device,
    "nvidia.docker-hook": risks.any_device,
    "nvidia.allow-gpus": risks.of_gpu,
    "cdi.annotations": risks.any_device,
}
