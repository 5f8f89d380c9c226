"""The benchmark. Each figure is a ratio of medians from interleaved rounds of one run."""

import os
import platform
import sys

from integration.bench import tune
from integration.lab.components import Missing


def main() -> None:
    print(f"{os.cpu_count()} cores, Linux {platform.release()}, Python {platform.python_version()}")
    tune.compare()


if __name__ == "__main__":
    try:
        main()
    except Missing as missing:
        sys.exit(f"bench: {missing}")
