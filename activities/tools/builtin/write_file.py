"""`write_file`: create a file, or replace one whole."""

from contextlib import suppress

from activities.tools.context import ToolContext
from activities.tools.files import unredacted
from nightcrew.core.errors import BadInput
from nightcrew.core.redaction import MARKER
from nightcrew.core.text import count
from nightcrew.core.tools.arguments import FilePath
from nightcrew.core.values import Value
from nightcrew.workspace.snapshots.selection import MAX_FILE_BYTES


class Arguments(Value):
    path: FilePath
    content: str


def run(ctx: ToolContext, args: Arguments) -> str:
    with ctx.workspace() as workspace:
        path, text = ctx.path_in(workspace, args.path), args.content
        if MARKER.search(text):
            with suppress(BadInput):
                text = unredacted(workspace, text, workspace.read(path, MAX_FILE_BYTES))
        workspace.write(path, content := text.encode())
    ctx.remark_if_unchanged(workspace)
    return f"Wrote {count(len(content.splitlines()), 'line')} to {path}."
