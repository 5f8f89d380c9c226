"""The agent's answer to its readiness probe. A rolling update waits for it."""

import time
from pathlib import Path

from ociwrap.base import files

_FILE = Path("/dev/shm/ociwrap-ready")
_STALE_SECONDS = 240


def set_obstacle(obstacle: str | None) -> None:
    files.write_atomically(str(_FILE), (obstacle or "").encode(errors="replace"))


def obstacle() -> str:
    """Say why the agent is not ready, if it is not."""
    if not _FILE.exists():
        return "the agent is starting"
    is_stale = time.time() > _FILE.stat().st_mtime + _STALE_SECONDS
    return "the agent is stuck" if is_stale else _FILE.read_text()
