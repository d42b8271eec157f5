"""`read_file`: show a text file with numbered lines, as many as fit."""

import codecs
from typing import Annotated

from pydantic import Field

from activities.tools.context import ToolContext
from activities.tools.files import numbered, split_lines
from activities.tools.output import output_limit
from nightcrew.core.tools.arguments import FilePath
from nightcrew.core.values import Value
from nightcrew.workspace.workspace import Workspace

_LineCount = Annotated[int, Field(ge=1, le=10**12)]


class Arguments(Value):
    path: FilePath
    start: _LineCount | None = None
    lines: _LineCount | None = None


def run(ctx: ToolContext, args: Arguments) -> str:
    with ctx.workspace() as workspace:
        return _read(workspace, args.but(path=workspace.expand(args.path)), 2 * output_limit(ctx))


def _read(workspace: Workspace, args: Arguments, limit: int) -> str:
    start = args.start or 1
    content = workspace.read(args.path, 8 * limit, start)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return f"{args.path} is UTF-16. Read and change it with bash, through `iconv`."
    if b"\0" in content[:8_000]:
        return f"{args.path} is a binary file, so it is not shown."
    if not content:
        return f"{args.path} is empty." if start == 1 else f"{args.path} has no line {start}."
    lines, more = split_lines(workspace.redact(content)), len(content) == 8 * limit
    if more and len(lines) > 1:
        lines.pop()  # It may be only the start of a line.
    shown: list[str] = []
    room = limit
    for line in numbered(lines[: args.lines], start):
        if (room := room - len(line) - 1) < 0 and shown:
            break
        shown.append(line)
    if len(shown) < len(lines) or more:
        shown.append(f"[The file goes on. To read on, give start={start + len(shown)}.]")
    return "\n".join(shown)
