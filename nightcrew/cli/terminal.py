"""Printing. Data goes to stdout and progress to stderr, and neither is ever read as markup."""

import json
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from nightcrew.core.text import printable
from nightcrew.views.document import Block, Commands, Heading, Output, Paragraph, Table

progress = Console(stderr=True, highlight=False)
_DIFF_COLOURS = {r"\+": "green", "-": "red", "@@": "cyan", "diff ": "bold"}
_COLOURS = {
    "done": "green",
    "answered": "green",
    "shelved": "red",
    "waiting": "yellow",
    "parked": "yellow",
    "paused": "yellow",
}


def say(message: str, style: str = "") -> None:
    progress.print(Text(printable(message), style), soft_wrap=True)


def warn(*messages: str) -> None:
    for message in messages:
        say(message, "yellow")


def say_list(lines: Sequence[str], most: int, style: str = "") -> None:
    for line in lines[:most]:
        say(f"  {line}", style)
    if len(lines) > most:
        say(f"  and {len(lines) - most:,} more", style)


def print_json(data: object) -> None:
    """`data` may hold pydantic models at any depth."""
    print(json.dumps(data, default=lambda model: model.model_dump(mode="json")))


def grid(table: Table) -> Grid:
    drawn = Grid(*table.header, box=None, pad_edge=False, header_style="dim")
    for column in drawn.columns:
        column.overflow = "fold"
    for row in table.rows:
        drawn.add_row(*(Text(printable(cell), _COLOURS.get(cell, "")) for cell in row))
    return drawn


def show(page: Sequence[Block]) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 10_000)
    for block in page:
        match block:
            case Heading():
                style = {1: "bold", 2: "bold underline", 3: "bold cyan"}[block.level]
                gap = "\n" if block.level > 1 else ""
                console.print(Text(gap + printable(block.text), style))
            case Paragraph():
                console.print(Text(printable(block.text)))
            case Output(diff=True):
                text = Text(printable(block.text).rstrip("\n"))
                for start, style in _DIFF_COLOURS.items():
                    text.highlight_regex(f"(?m)^{start}.*", style)
                console.print(text, soft_wrap=True)
            case Output():
                for line in printable(block.text).split("\n"):
                    console.print(Text(f"  | {line}", "dim"), soft_wrap=True)
            case Commands():
                for command, purpose in block.lines:
                    line_shown = Text.assemble(f"  {printable(command)}", (f"  # {purpose}", "dim"))
                    console.print(line_shown, soft_wrap=True)
            case Table():
                console.print(grid(block))


class Line(NamedTuple):
    text: str = ""
    style: str = ""
    cropped: bool = False
    """Cut it at the terminal's edge. A pipe still gets all of it."""


def print_lines(lines: Iterable[Line]) -> None:
    """For long output. Laying out 30,000 rows as a table would take most of a minute."""
    if not sys.stdout.isatty():
        sys.stdout.writelines(f"{printable(line.text)}\n" for line in lines)
        return
    console = Console(highlight=False)
    for line in lines:
        text = Text(printable(line.text), line.style)
        if line.cropped:
            text.truncate(console.width, overflow="ellipsis")
        console.print(text, soft_wrap=True)


def exit_on_signals(code: int | None = None) -> None:
    """Turn SIGTERM and a closed terminal into a normal exit, so that clean-up code runs."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(code or 128 + number))
