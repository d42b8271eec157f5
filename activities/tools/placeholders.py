"""Keeping the harness's own words out of a change.

What a model reads has markers in place of secrets, of cut text and of bytes that are not UTF-8.
A model that writes out what it has read takes them along.
"""

import re
from collections.abc import Iterator

from activities.step.context import StepContext
from nightcrew.core.errors import BadInput
from nightcrew.core.text import listed
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo
from nightcrew.workspace.git.command import nul_split

_CUTS = (
    r"\[\.\.\. [\d,]+ (?:characters|bytes) left out \.\.\.\]|\[\.\.\. the line goes on\]"
    r"|\[The file goes on\. To read on, give start=\d+\.\]"
)
_REPLACED = "\ufffd".encode()


def check_no_marker_is_added(
    ctx: StepContext, scratch: ScratchRepo, tree: GitId, diff: str
) -> None:
    """Raises `BadInput`, for the coder. Text that the base or a person has is no marker."""
    added = "\n".join(line for line in diff.split("\n") if line.startswith("+"))
    from_people = "\n".join([ctx.task.spec.brief, *ctx.task.steering.messages])
    for marker in dict.fromkeys([*ctx.secrets.markers_in(added), *re.findall(_CUTS, added)]):
        if marker not in from_people and not _files_with(scratch, scratch.base, marker):
            raise BadInput(
                f"{marker} is in {listed(_files_with(scratch, tree, marker))}. The harness showed "
                "you that in place of the real text, and it must not be delivered. Copy the real "
                "text from its file with a command such as `cp` or `sed`, or do without it."
            )
    if "\ufffd" in added and (garbled := list(_garbled(scratch, tree))):
        raise BadInput(
            f"U+FFFD is in {listed(garbled)}, where the base has bytes that are not UTF-8. The "
            "harness showed you that in their place. Restore the file, and change it with "
            "edit_file, or convert it with `iconv`."
        )


def _files_with(scratch: ScratchRepo, tree: GitId, text: str) -> list[str]:
    found = scratch.git.attempt("grep", "-z", "-l", "-F", "-e", text, tree).stdout
    return [entry.removeprefix(f"{tree}:") for entry in nul_split(found)]


def _garbled(scratch: ScratchRepo, tree: GitId) -> Iterator[str]:
    for path in scratch.git.changed(scratch.base, tree, "M"):
        old, new = (
            scratch.git("cat-file", "blob", f"{side}:{path}") for side in (scratch.base, tree)
        )
        shown = old.decode(errors="replace").encode()
        if shown != old and new.count(_REPLACED) > old.count(_REPLACED):
            yield path
