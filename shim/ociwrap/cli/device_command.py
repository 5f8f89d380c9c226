"""`ociwrap device add` and `ociwrap device remove`."""

import argparse
import os

from ociwrap.audit import log_decision
from ociwrap.cli.arguments import live_parser
from ociwrap.cli.terminal import complain
from ociwrap.devices import Devices
from ociwrap.errors import Failure
from ociwrap.host import Unreadable
from ociwrap.live.container import Container, Node
from ociwrap.live.device_change import DeviceChange, parse_device
from ociwrap.live.processes import processes


def parser() -> argparse.ArgumentParser:
    parser = live_parser(
        "device",
        "Give a running container a device, or take it away.",
        ["device add 3f2a /dev/ttyUSB0:rw", "device remove 3f2a nvidia.com/gpu=1"],
        "0 done, 1 refused or rolled back, 2 nothing was tried",
    )
    parser.add_argument("action", choices=("add", "remove"))
    parser.add_argument("id", metavar="ID")
    parser.add_argument(
        "device", metavar="DEVICE", help="HOST[:CONTAINER][:MODE], a CDI name, or a GPU's id"
    )
    return parser


def main(arguments: list[str]) -> int:
    options = parser().parse_intermixed_args(arguments)
    entry = parse_device(options.device)
    if options.action == "remove" and entry["access"] != "rwm":
        raise Failure(
            f'"{options.device}" has a mode, but remove takes all access away; '
            "leave the mode out, then add the device with the mode that it is to keep"
        )
    container = Node().find(options.id)
    decision, problem, removed = container.new_decision("create"), None, []
    os.umask(0o022)
    try:
        change = DeviceChange(container, entry, decision)
        if options.action == "add":
            change.add()
        else:
            removed = change.remove()
    except (Failure, Unreadable) as failure:
        problem = str(failure)
    except OSError as error:
        problem = f"cannot {options.action} {options.device}: {error.filename}: {error.strerror}"
    for holder in _holders(container, removed):
        decision.warn("device.still-open", "process", holder)
    fault = log_decision(f"device {options.action}", container.id, decision, problem)
    for line in filter(None, (*(found.message for found in decision.warnings), fault, problem)):
        complain(line)
    return 1 if problem else 0


def _holders(container: Container, removed: list[Devices]) -> list[str]:
    """The cgroup is asked only when a device is opened."""
    return [
        f"process {process['pid']} ({process['name']}) still holds {device.numbers} open"
        for process in (processes(container) if removed else ())
        for device in removed
        if device.numbers in process["open_devices"]
    ]
