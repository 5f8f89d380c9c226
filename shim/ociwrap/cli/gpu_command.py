"""`ociwrap gpu list`."""

import argparse
import json

from ociwrap.base.errors import Failure, complain, summarise
from ociwrap.base.types import Json
from ociwrap.cli.arguments import POLICY_HELP, add_format, new_parser
from ociwrap.cli.terminal import paint, print_table
from ociwrap.host.cdi_registry import cdi_registry
from ociwrap.host.host import Unreadable
from ociwrap.host.machine import Machine
from ociwrap.nvidia.driver import find_driver
from ociwrap.nvidia.kernel import NeedsCdiFile, NoDriver
from ociwrap.nvidia.listing import describe_driver
from ociwrap.nvidia.request import GPU_KIND
from ociwrap.policy.loader import load_chosen_policy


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
    add_format(parser)
    add("--verbose", action="store_true", help="list every file")
    return parser


def main(arguments: list[str]) -> int:
    options = parser().parse_intermixed_args(arguments)
    settings = load_chosen_policy(options.policy).compile()["settings"]
    try:
        found = describe_driver(find_driver(Machine("/"), settings))
    except NeedsCdiFile as need:
        files = cdi_registry(Machine("/"), settings).of_kind(GPU_KIND)
        names = [one["name"] for file in files for one in file.document.get("devices", ())]
        listed = names and f"{files[-1].path} has {summarise(names, 16)}"
        complain(f"a {need.platform} host has no driver to list; {listed}" if listed else str(need))
        return 1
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


def _print(found: Json, verbose: bool) -> None:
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
