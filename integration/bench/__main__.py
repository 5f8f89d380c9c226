"""The benchmark. Its argument, which may be left out, is the path of nvidia-container-runtime."""

import os
import platform
import sys
import tempfile
from pathlib import Path

from integration.bench import (
    admission,
    calls,
    gpu_start,
    growth,
    labels,
    manifests,
    node,
    status,
    tune,
)
from integration.lab.components import Missing


def main(peer: Path | None) -> None:
    print(f"{os.cpu_count()} cores, Linux {platform.release()}, Python {platform.python_version()}")
    # In memory, as bundles and the state directory are on a node.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as work:
        calls.compare(Path(work), peer)
        growth.compare(Path(work))
        manifests.compare(Path(work))
        status.compare(Path(work))
    try:
        if peer:
            gpu_start.compare(peer)
        growth.compare_host_mounts()
        node.compare(peer)
        tune.compare()
        admission.compare()
        labels.compare()
    except Missing as missing:
        print(f"Left out: real containers, because {missing}")
    if not peer:
        print("Left out: the comparisons with a peer; name one with PEER=PATH")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute() if sys.argv[1:] else None)
