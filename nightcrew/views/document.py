"""Documents made of plain-text blocks, which can be shown in a terminal, as Markdown or as HTML."""

import re
from dataclasses import dataclass

from nightcrew.core.text import printable


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Output:
    text: str
    diff: bool = False


@dataclass(frozen=True)
class Commands:
    """Each is a command and what it is for."""

    lines: list[tuple[str, str]]

    @property
    def text(self) -> str:
        return "\n".join(f"{command}  # {purpose}" for command, purpose in self.lines)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


Block = Heading | Paragraph | Output | Commands | Table

# An underscore between two letters is never markup, and stays as it is so that names read well.
_MARKUP = re.compile(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])|^[#>=+-]|#$")


def as_markdown(page: list[Block]) -> str:
    return "\n\n".join(map(_markdown, page)) + "\n"


def _markdown(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {_escaped(block.text)}"
        case Paragraph():
            return "  \n".join(map(_escaped, block.text.strip().split("\n")))
        case Output() | Commands():
            text = printable(block.text).strip("\n")
            fence = "`" * (max(map(len, re.findall("`+", text + " ``"))) + 1)
            return f"{fence}\n{text}\n{fence}"
        case Table():
            rows = [map(_escaped, row) for row in (block.header, *block.rows)]
            lines = [f"| {' | '.join(row)} |" for row in rows]
            return "\n".join([lines[0], "|---" * len(block.header) + "|", *lines[1:]])


def _escaped(text: str) -> str:
    line = " ".join(printable(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    line = _MARKUP.sub(r"\\\g<0>", line)
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", line)  # It would open a numbered list.
