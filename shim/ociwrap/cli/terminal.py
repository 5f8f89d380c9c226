"""Output for people. All text passes through here, so none from a bundle can drive a terminal."""

import sys
from collections.abc import Iterable, Sequence

from ociwrap.base.call import variable
from ociwrap.base.errors import count, printable

_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_QUIET_UNTIL = 100  # so few are done before anyone wonders


def _has_colour() -> bool:
    return not variable("NO_COLOR") and variable("TERM") != "dumb" and sys.stdout.isatty()


def paint(text: str, *styles: str) -> str:
    """Escape the text's control characters, and style it if the output is a colour terminal."""
    if not (styles and _has_colour()):
        return printable(text)
    return f"\033[{';'.join(_STYLES[style] for style in styles)}m{printable(text)}\033[0m"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print the rows in aligned columns. A cell of None shows as a question mark."""
    table = [list(headings)]
    for row in rows:
        table.append(["?" if cell is None else printable(str(cell)) for cell in row])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    print(paint(heading, "dim"), *lines, sep="\n")


class Progress:
    """Counts work on the last line of a terminal. Clear it before anything else is printed."""

    def __init__(self, noun: str) -> None:
        self._noun, self._done, self._is_shown = noun, 0, False
        self._is_wanted = sys.stderr.isatty() and variable("TERM") != "dumb"

    def advance(self) -> None:
        self._done += 1
        if self._is_wanted and self._done >= _QUIET_UNTIL:
            sys.stdout.flush()
            print(f"\r{count(self._done, self._noun)} so far", end="", file=sys.stderr, flush=True)
            self._is_shown = True

    def clear(self) -> None:
        if self._is_shown:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
            self._is_shown = False
