"""How `read_file`, `write_file` and `edit_file` show a file's text to the model."""

from nightcrew.workspace.workspace import Workspace

_LONGEST_LINE = 2_000


def unredacted(workspace: Workspace, text: str, file: bytes) -> str:
    """The model has only seen the file's secrets as markers."""
    return workspace.secrets.restore(text, file.decode(errors="replace"))


def split_lines(content: bytes) -> list[str]:
    """They are shown unnumbered, as `edit_file` must be given them."""
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    return [
        f"{line[:_LONGEST_LINE]} [... the line goes on]" if len(line) > _LONGEST_LINE else line
        for line in text.replace("\0", "\ufffd").removesuffix("\n").split("\n")
    ]
