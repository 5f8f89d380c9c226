"""Unpack conda-forge packages into a folder. Usage: conda.py DIR PACKAGE..."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(prefix: Path, packages: list[str]) -> None:
    print(f"setup: unpacking into {prefix}, from conda-forge: {' '.join(packages)}", flush=True)
    cache = prefix.parent / "conda-cache"
    records = await solve(
        ["conda-forge"],
        packages,
        gateway=Gateway(cache_dir=cache),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, target_prefix=prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).absolute(), sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
