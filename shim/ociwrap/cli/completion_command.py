"""`ociwrap completion`: a script for the shell, made from the commands' own parsers."""

import argparse

import shtab

from ociwrap.cli.arguments import new_parser
from ociwrap.cli.main import COMMANDS, RUN_BY_THE_CHART, load_command

_RUNTIME_VERBS = (
    *("checkpoint", "create", "delete", "events", "exec", "features", "kill", "list"),
    *("pause", "ps", "restore", "resume", "run", "start", "state", "update"),
)
_TAKE_PATHS = ("paths", "named", "policy", "config", "file", "bundle", "root", "prefix", "bin_dir")


def parser() -> argparse.ArgumentParser:
    parser = new_parser(
        "completion",
        "Print a script that completes ociwrap's commands and flags.",
        ["completion bash > /etc/bash_completion.d/ociwrap"],
        "0",
    )
    parser.add_argument("shell", choices=("bash", "zsh"))
    return parser


def main(arguments: list[str]) -> int:
    shell = parser().parse_args(arguments).shell
    top = argparse.ArgumentParser(prog="ociwrap")
    top.add_argument("--version", action="store_true")
    commands = top.add_subparsers()
    for name in (name for name in COMMANDS if name not in RUN_BY_THE_CHART):
        own = load_command(name).parser()
        for action in own._actions:
            if action.dest in _TAKE_PATHS:
                action.complete = shtab.FILE
        commands.add_parser(name, parents=[own], add_help=False, help=name)
    for name in _RUNTIME_VERBS:
        commands.add_parser(name, help=f"as runc {name}")
    print(shtab.complete(top, shell))
    return 0
