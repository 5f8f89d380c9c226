"""`ociwrap cdi generate`."""

import argparse
import json
from pathlib import Path

import yaml

from ociwrap.base.errors import Failure, complain
from ociwrap.cli.arguments import POLICY_HELP, new_parser
from ociwrap.cli.terminal import paint
from ociwrap.host.cdi_registry import CdiFile, Registry
from ociwrap.host.host import Unreadable
from ociwrap.host.machine import Machine
from ociwrap.install.changes import Changes, backup_of, read_text
from ociwrap.nvidia.request import GPU_KIND
from ociwrap.nvidia.request_file import USUAL_PATH, device_names, request_file
from ociwrap.oci import request_hook
from ociwrap.policy.loader import load_chosen_policy

_HEADER = "# Written by 'ociwrap cdi generate'. Each device only asks ociwrap for that GPU.\n"


def parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "cdi",
        f"generate: a CDI file for {GPU_KIND} that only asks ociwrap for the device, so that "
        f"podman and Docker accept --device {GPU_KIND}=all. No driver upgrade makes it stale.",
        [f"cdi generate --output {USUAL_PATH}", "cdi generate --format json"],
        "0 done, 2 not done",
    )
    add = parser.add_argument
    add("action", choices=("generate",))
    add("--format", choices=("yaml", "json"), help="by default yaml, or what --output ends in")
    add("--output", metavar="FILE", help="by default, standard output")
    add("--policy", metavar="P", help=POLICY_HELP + "; it may say where the driver is")
    return parser


def main(arguments: list[str]) -> int:
    options = parser().parse_intermixed_args(arguments)
    output = None if options.output in (None, "-") else Path(options.output)
    if output and (options.output.endswith("/") or output.is_dir()):
        raise Failure(
            f'--output "{options.output}" is a directory; name a file, as in {USUAL_PATH}'
        )
    named_json = bool(output and output.suffix == ".json")
    if named_json and options.format == "yaml":
        raise Failure(f"{output} would be read as JSON; leave --format out, or name it *.yaml")
    settings = load_chosen_policy(options.policy).compile()["settings"]
    try:
        names, gap = device_names(Machine("/"), settings)
        if gap and output and _would_lose_devices(output.absolute(), names):
            raise Failure(f"{output} was kept, because it has devices that would be lost: {gap}")
        if gap:
            complain(gap)
        document = request_file(names)
        if named_json or options.format == "json":
            text = json.dumps(document, indent=2) + "\n"
        else:
            text = _HEADER + yaml.safe_dump(document, sort_keys=False)
        if output:
            _write(output.absolute(), text)
            _warn_of_rivals(output.absolute(), settings["cdi.spec-dirs"])
        else:
            print(text, end="")
    except Unreadable as error:
        raise Failure(f"{error}; run this as root") from None
    return 0


def _would_lose_devices(path: Path, names: list[str]) -> bool:
    """As when a script runs this at boot, before the driver is up."""
    earlier = CdiFile(Machine("/"), str(path), str(path.parent))
    return earlier.is_own and not set(names).issuperset(earlier.device_names())


def _write(path: Path, text: str) -> None:
    changes, earlier, backup = Changes(), read_text(path), backup_of(path)
    while read_text(backup) not in (None, earlier):  # no earlier backup is lost
        backup = backup_of(backup)
    if earlier and request_hook.PATH not in earlier:
        changes.write(backup, earlier)
    changes.write(path, text)
    changes.carry_out()
    print(paint(f"Wrote {path}" if changes else f"{path} is up to date"))
    if backup in changes.texts:
        print(paint(f"The file that was there is now {backup}"))


def _warn_of_rivals(path: Path, directories: list[str]) -> None:
    if path.suffix not in (".yaml", ".json"):
        complain(f"engines read only *.yaml and *.json, so they will not find {path}; rename it")
    for file in Registry(Machine("/"), [*directories, str(path.parent)]).files:
        if file.may_define(GPU_KIND) and not path.samefile(file.path):
            file.load()
            if file.document.get("kind") == GPU_KIND:
                complain(f"{file.path} defines {GPU_KIND} too, and may conflict or win; remove one")
