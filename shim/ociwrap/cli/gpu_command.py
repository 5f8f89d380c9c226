"""`ociwrap gpu list`."""

import argparse
import json
from typing import Any

from ociwrap.cli.arguments import POLICY_HELP, new_parser
from ociwrap.cli.terminal import complain, paint, print_table
from ociwrap.errors import Failure, summarise
from ociwrap.host import Host, Unreadable
from ociwrap.nvidia.driver import Driver
from ociwrap.nvidia.kernel import Gpu, NoDriver
from ociwrap.policy.current import choose_policy
from ociwrap.policy.loader import load_policy


def parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "gpu",
        "list: the GPUs, their MIG devices and the driver's files.",
        ["gpu list", "gpu list --format json"],
        "0 a driver was found, 1 none was",
    )
    add = parser.add_argument
    add("action", choices=("list",))
    add("--policy", metavar="P", help=POLICY_HELP + "; it may say where the driver is")
    add("--format", choices=("text", "json"), default="text")
    add("--verbose", action="store_true", help="list every file")
    return parser


def main(arguments: list[str]) -> int:
    options = parser().parse_intermixed_args(arguments)
    settings = load_policy(choose_policy(options.policy)[0]).compile()["settings"]
    try:
        found = _describe(Host("/").nvidia_driver(settings))
    except NoDriver as error:
        complain(str(error))
        return 1
    except Unreadable as error:
        raise Failure(f"{error}; run this as root") from None
    if options.format == "json":
        print(json.dumps(found))
    else:
        _print(found, options.verbose)
    return 0


def _describe(driver: Driver) -> dict[str, Any]:
    installation = driver.installation
    try:
        driver.ask_nvml()
    except NoDriver as error:
        complain(f"indexes and MIG UUIDs are unknown: {error}")
    return {
        "driver": driver.kernel.version,
        "cuda": driver.cuda_version,
        "driver_root": installation.root,
        "dev_root": driver.dev_root,
        "gpus": list(map(_describe_gpu, driver.gpus)),
        "libraries": list(installation.libraries().values()),
        **{
            kind: [source for source, _ in files.values()]
            for kind, files in (
                ("programs", installation.programs()),
                ("files", installation.data_files()),
                ("sockets", installation.sockets(driver.dev_root)),
            )
        },
    }


def _describe_gpu(gpu: Gpu) -> dict[str, Any]:
    names = ("index", "uuid", "minor", "address", "model", "brand", "architecture")
    migs = [
        {
            "index": mig.index,
            "uuid": mig.uuid,
            "gpu_instance": mig.instances[0],
            "compute_instance": mig.instances[1],
        }
        for mig in sorted(gpu.migs, key=lambda mig: mig.index or 0)
    ]
    return {name: getattr(gpu, name) for name in names} | {"migs": migs}


def _print(found: dict[str, Any], verbose: bool) -> None:
    cuda = f", CUDA {found['cuda']}" if found["cuda"] else ""
    print(paint(f"Driver {found['driver']}{cuda}, under {found['driver_root']}", "bold"))
    print()
    rows: list[tuple[object, ...]] = []
    for gpu in sorted(found["gpus"], key=lambda gpu: (gpu["index"] is None, gpu["index"] or 0)):
        rows.append((gpu["index"], gpu["uuid"], gpu["minor"], gpu["address"], gpu["model"]))
        for mig in gpu["migs"]:
            index = None if mig["index"] is None else f"{gpu['index']}:{mig['index']}"
            instances = f"GPU instance {mig['gpu_instance']}, compute {mig['compute_instance']}"
            rows.append((index, mig["uuid"], "", "", instances))
    print_table(("INDEX", "UUID", "MINOR", "ADDRESS", "MODEL"), rows)
    print()
    for kind in ("libraries", "programs", "files", "sockets"):
        names = [path.rpartition("/")[2] for path in found[kind]]
        print(paint(f"{kind.capitalize()}: {len(names)}", "bold"), end="")
        if verbose:
            print("".join(f"\n  {paint(path)}" for path in found[kind]))
        else:
            print(paint(f" ({summarise(names, 2)})" if names else "", "dim"))
