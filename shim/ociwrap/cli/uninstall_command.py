"""`ociwrap uninstall`, which shares its work with `install`."""

import argparse

from ociwrap.cli import install_command


def parser() -> argparse.ArgumentParser:
    return install_command.parser("uninstall")


def main(arguments: list[str]) -> int:
    return install_command.main(arguments, "uninstall")
