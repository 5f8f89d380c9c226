"""A containerd whose config is part of the system's image, as on Flatcar."""

from ociwrap.install.changes import is_read_only
from ociwrap.install.containerd.engine import Containerd
from ociwrap.install.containerd.plain import USUAL_CONFIG

_VARIABLE = "CONTAINERD_CONFIG"  # Flatcar's service passes it as --config


def way_round(engine: Containerd) -> str | None:
    """Say how containerd can be given a config that can be written, if /etc has room for one."""
    config = engine.config
    if engine.distribution.is_bundled or is_read_only(USUAL_CONFIG.parent):
        return None
    if not is_read_only(config):
        return None
    if config == USUAL_CONFIG:
        if not config.is_symlink():
            return None
        return f"replace the link {config} with a copy of its file, and run this again"
    switch = f"start containerd with --config {USUAL_CONFIG}"
    if engine.daemon and _VARIABLE in engine.daemon.environment:
        switch = f"set Environment={_VARIABLE}={USUAL_CONFIG} in a drop-in of its service"
    return f"copy {config} to {USUAL_CONFIG}, {switch}, restart it, and run this again"
