"""`edit_file`: replace a passage of a file, and show the edited lines."""

from typing import Annotated

from pydantic import Field

from activities.tools.context import ToolContext
from activities.tools.files import numbered, split_lines, unredacted
from activities.tools.output import output_limit
from nightcrew.core.errors import BadInput
from nightcrew.core.text import clip
from nightcrew.core.tools.arguments import FilePath
from nightcrew.core.tools.edits import edit
from nightcrew.core.values import Value
from nightcrew.workspace.snapshots.selection import MAX_FILE_BYTES
from nightcrew.workspace.workspace import Workspace

_AROUND_AN_EDIT = 2
_PLACES_SHOWN = 10
_EDITED_LINES_SHOWN = 40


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
    lines = split_lines(workspace.redact(edited.content))
    places, shown = edited.lines, []
    around = _AROUND_AN_EDIT if len(places) == 1 else 0
    length = args.new.removesuffix("\n").count("\n") + 1
    for line in places[:_PLACES_SHOWN]:
        first = max(line - around, 1)
        last = line - 1 + min(length, _EDITED_LINES_SHOWN // len(places[:_PLACES_SHOWN])) + around
        shown += numbered(lines[first - 1 : last], first)
    said = f"Edited {args.path}" + (f" in {len(places):,} places" if places[1:] else "")
    if not edited.exact:
        said += ". `old` matched apart from indentation, and the file's own was kept"
    more = ["..."] if places[_PLACES_SHOWN:] else []
    return "\n".join([f"{said}:", *dict.fromkeys(shown), *more])
