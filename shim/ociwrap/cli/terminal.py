"""Output for people. All text passes through here, so none from a bundle can drive a terminal."""

from __future__ import annotations

import sys

from ociwrap.call import variable
from ociwrap.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}


def paint(text: str, *styles: str) -> str:
    wants_colour = not variable("NO_COLOR") and variable("TERM") != "dumb"
    if not (styles and wants_colour and sys.stdout.isatty()):
        return printable(text)
    return f"\033[{';'.join(_STYLES[style] for style in styles)}m{printable(text)}\033[0m"


def complain(message: str) -> None:
    print(f"ociwrap: {printable(message)}", file=sys.stderr)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None shows as a question mark."""
    lines = [list(headings)]
    lines += [["?" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for index, line in enumerate(lines):
        text = "  ".join(map(str.ljust, line, widths)).rstrip()
        print(paint(text, *([] if index else ["dim"])))
