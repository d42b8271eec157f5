"""`edit_file`: replace a passage of a file, and show the edited lines."""

from typing import Annotated

from pydantic import Field

from activities.tools.context import ToolContext
from activities.tools.files import split_lines, unredacted
from activities.tools.output import output_limit
from nightcrew.core.errors import BadInput
from nightcrew.core.text import clip
from nightcrew.core.tools.arguments import FilePath
from nightcrew.core.tools.edits import edit
from nightcrew.core.values import Value
from nightcrew.workspace.snapshots.selection import MAX_FILE_BYTES
from nightcrew.workspace.workspace import Workspace

_LINES_SHOWN = 20


class Arguments(Value):
    path: FilePath
    old: Annotated[str, Field(min_length=1)]
    new: str
    all: bool = False


def run(ctx: ToolContext, args: Arguments) -> str:
    with ctx.workspace() as workspace:
        result = _edit(workspace, args.but(path=ctx.path_in(workspace, args.path)))
    ctx.remark_if_unchanged(workspace)
    return clip(result, output_limit(ctx))


def _edit(workspace: Workspace, args: Arguments) -> str:
    content = workspace.read(args.path, MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise BadInput(f"{args.path} is over {MAX_FILE_BYTES // 2**20} MB, too large to edit.")
    old, new = (unredacted(workspace, text, content) for text in (args.old, args.new))
    try:
        edited = edit(content, old, new, every=args.all)
    except BadInput as miss:
        whole = content.decode(errors="replace")
        raise BadInput(workspace.secrets.redact_excerpt(str(miss), whole)) from None
    workspace.write(args.path, edited.content)
    lines, places = split_lines(workspace.redact(edited.content)), edited.lines
    said = f"Edited {args.path}"
    how = "" if edited.exact else " (`old` matched apart from indentation; the file's was kept)"
    if len(places) == 1:
        length = min(args.new.removesuffix("\n").count("\n") + 1, _LINES_SHOWN)
        shown = "\n".join(lines[max(places[0] - 2, 0) : places[0] + length]).strip("\n")
        return f"{said} at line {places[0]}{how}:\n{shown}"
    starts = [f"{n}: {line}" for n in dict.fromkeys(places) for line in lines[n - 1 : n]]
    more = ["..."] if starts[_LINES_SHOWN:] else []
    return "\n".join([f"{said} in {len(places):,} places{how}:", *starts[:_LINES_SHOWN], *more])
