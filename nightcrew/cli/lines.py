"""Printing many lines quickly. Laying out a table of 30,000 rows would take most of a minute."""

import sys
from collections.abc import Iterable
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from nightcrew.core.text import printable


class Line(NamedTuple):
    text: str = ""
    style: str = ""
    cropped: bool = False
    """A terminal cuts it at its edge. A pipe gets all of it."""


def print_lines(lines: Iterable[Line]) -> None:
    if not sys.stdout.isatty():
        sys.stdout.writelines(f"{printable(line.text)}\n" for line in lines)
        return
    console = Console(highlight=False)
    for line in lines:
        text = Text(printable(line.text), line.style)
        if line.cropped:
            text.truncate(console.width, overflow="ellipsis")
        console.print(text, soft_wrap=True)
