"""`read_file`: show as many lines of a text file as fit, or an image."""

import codecs
from typing import Annotated

from pydantic import Field

from activities.tools.context import ToolContext
from activities.tools.files import split_lines
from activities.tools.images import for_a_model, is_image
from activities.tools.output import output_limit
from nightcrew.core.errors import BadInput
from nightcrew.core.tools.arguments import FilePath
from nightcrew.core.values import Value
from nightcrew.workspace.snapshots.selection import MAX_FILE_BYTES
from nightcrew.workspace.workspace import Workspace

_LineCount = Annotated[int, Field(ge=1, le=10**12)]


class Arguments(Value):
    path: FilePath
    start: _LineCount | None = None
    lines: _LineCount | None = None


def run(ctx: ToolContext, args: Arguments) -> str:
    with ctx.workspace() as workspace:
        return _read(ctx, workspace, args.but(path=ctx.path_in(workspace, args.path)))


def _read(ctx: ToolContext, workspace: Workspace, args: Arguments) -> str:
    start, limit = args.start or 1, 2 * output_limit(ctx)
    content = workspace.read(args.path, 8 * limit, start)
    if is_image(content):
        return _show_image(ctx, workspace, args.path)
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
    for line in lines[: args.lines]:
        if (room := room - len(line) - 1) < 0 and shown:
            break
        shown.append(line)
    if len(shown) < len(lines) or more:
        shown.append(f"[The file goes on. To read on, give start={start + len(shown)}.]")
    return "\n".join(shown) if any(map(str.strip, shown)) else "(only blank lines)"


def _show_image(ctx: ToolContext, workspace: Workspace, path: str) -> str:
    if not ctx.run.pins.models_of(ctx.task.role)[0].images:
        return f"{path} is an image, and this model is not set to take images."
    if len(content := workspace.read(path, MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is over {MAX_FILE_BYTES // 2**20} MB, too large to show.")
    ctx.image, size = for_a_model(content)
    return f"{path}, {size}:"
