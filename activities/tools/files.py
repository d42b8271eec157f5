"""read_file, write_file and edit_file."""

import codecs
from contextlib import suppress

from nightcrew.core.errors import BadInput
from nightcrew.core.redaction import MARKER
from nightcrew.core.text import count
from nightcrew.core.tools.arguments import EditFile, ReadFile, WriteFile
from nightcrew.core.tools.edits import edit
from nightcrew.workspace.snapshots.selection import MAX_FILE_BYTES
from nightcrew.workspace.workspace import Workspace

_LONGEST_LINE = 2_000
_AROUND_AN_EDIT = 3
_EDITED_LINES_SHOWN = 40


def read_file(workspace: Workspace, tool: ReadFile, limit: int) -> str:
    start = tool.start or 1
    content = workspace.read(tool.path, 8 * limit, start)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return f"{tool.path} is UTF-16. Read and change it with bash, through `iconv`."
    if b"\0" in content[:8_000]:
        return f"{tool.path} is a binary file, so it is not shown."
    if not content:
        return f"{tool.path} is empty." if start == 1 else f"{tool.path} has no line {start}."
    lines, more = _lines(workspace.redact(content)), len(content) == 8 * limit
    if more and len(lines) > 1:
        lines.pop()  # It may be only the start of a line.
    shown: list[str] = []
    room = limit
    for line in _numbered(lines[: tool.lines], start):
        if (room := room - len(line) - 1) < 0 and shown:
            break
        shown.append(line)
    if len(shown) < len(lines) or more:
        shown.append(f"[The file goes on. To read on, give start={start + len(shown)}.]")
    return "\n".join(shown)


def write_file(workspace: Workspace, tool: WriteFile) -> str:
    text = tool.content
    if MARKER.search(text):  # The model has only seen the file's secrets as markers.
        with suppress(BadInput):
            text = _unredacted(workspace, text, workspace.read(tool.path, MAX_FILE_BYTES))
    content = text.encode()
    workspace.write(tool.path, content)
    return f"Wrote {count(len(content.splitlines()), 'line')} to {tool.path}."


def edit_file(workspace: Workspace, tool: EditFile) -> str:
    content = workspace.read(tool.path, MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise BadInput(f"{tool.path} is over {MAX_FILE_BYTES // 2**20} MB, too large to edit.")
    old, new = (_unredacted(workspace, text, content) for text in (tool.old, tool.new))
    try:
        edited = edit(content, old, new)
    except BadInput as miss:
        whole = content.decode(errors="replace")
        raise BadInput(workspace.secrets.redact_excerpt(str(miss), whole)) from None
    workspace.write(tool.path, edited.content)
    first = max(edited.line - _AROUND_AN_EDIT, 1)
    length = min(tool.new.count("\n") + 1, _EDITED_LINES_SHOWN)
    lines = _lines(workspace.redact(edited.content))
    lines = lines[first - 1 : edited.line - 1 + length + _AROUND_AN_EDIT]
    how = (
        ""
        if edited.exact
        else " `old` matched apart from indentation, and the file's own was kept."
    )
    return "\n".join([f"Edited {tool.path}.{how} It now reads:", *_numbered(lines, first)])


def _unredacted(workspace: Workspace, text: str, file: bytes) -> str:
    return workspace.secrets.restore(text, file.decode(errors="replace"))


def _lines(content: bytes) -> list[str]:
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    return text.replace("\0", "\ufffd").removesuffix("\n").split("\n")


def _numbered(lines: list[str], first: int) -> list[str]:
    cut = " [... the line goes on]"
    return [
        f"{number}\t{line[:_LONGEST_LINE]}{cut if len(line) > _LONGEST_LINE else ''}"
        for number, line in enumerate(lines, first)
    ]
