"""A patch's files, with their names and line counts."""

import codecs
import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from nightcrew.core.state.evidence import Change
from nightcrew.core.state.run import Run
from nightcrew.journal.store import Journal

_HEADER = "diff --git "
_SIZES_KEPT = 1_024


class FilePatch(NamedTuple):
    path: str
    """Empty if the patch has no header. A rename is `old → new`."""
    lines: list[str]
    added: int
    removed: int


def split_patch(patch: str) -> list[FilePatch]:
    return [_file(part) for part in re.split(f"(?m)^(?={_HEADER})", patch) if part]


def _file(part: str) -> FilePatch:
    lines = part.removesuffix("\n").split("\n")
    first_hunk = next((n for n, line in enumerate(lines) if line.startswith("@@ ")), len(lines))
    added, removed = (sum(line[:1] == sign for line in lines[first_hunk:]) for sign in "+-")
    if not lines[0].startswith(_HEADER):
        return FilePatch("", lines, added, removed)
    return FilePatch(_path(lines[:first_hunk]), lines[1:], added, removed)


def _path(headers: list[str]) -> str:
    """A name may itself hold ` b/`, but outside a rename the two names are equally long."""
    if renamed := [line.split(" ", 2)[2] for line in headers if line.startswith("rename ")]:
        return " → ".join(map(_unquoted, renamed))
    both = headers[0].removeprefix(_HEADER)
    return _unquoted(both[len(both) // 2 + 1 :]).removeprefix("b/")


def _unquoted(name: str) -> str:
    if name.startswith('"'):
        with suppress(ValueError):
            return codecs.escape_decode(name[1:-1].encode())[0].decode(errors="replace")
    return name


def as_diffed(journal: Journal, run: Run, change: Change) -> Change:
    """With the size of its diff. The stored one counts a rename as a removal and an addition."""
    may_rename = len(change.files) > 1 and change.added and change.removed
    return _as_diffed(journal, change) if may_rename and not run.pruned else change


@lru_cache(_SIZES_KEPT)
def _as_diffed(journal: Journal, change: Change) -> Change:
    files = split_patch(journal.text(change.diff))
    return change.but(
        files=tuple(dict.fromkeys(file.path for file in files)),
        added=sum(file.added for file in files),
        removed=sum(file.removed for file in files),
    )
