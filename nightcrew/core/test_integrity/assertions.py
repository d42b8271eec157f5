"""The lines of existing tests that a change rewrites or removes, beside what replaces them."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from textwrap import dedent

from nightcrew.core.state.evidence import ChangedLines
from nightcrew.core.test_integrity.definitions import WHOLE_FILE, Definitions
from nightcrew.core.test_integrity.tampering import Edit, SuiteEdits
from nightcrew.core.text import encodable, one_line, shared_ends

_SHOWN = 400
_MOST_LINES = 4_000  # Matching them takes quadratic time.
_IMPORTS = ("import ", "from ", "use ", "using ", "require ", "#include ")


def changed_assertions(edits: SuiteEdits, redact: Callable[[str], str]) -> Iterator[ChangedLines]:
    for edit in edits.edits:
        only_tests = edits.layout.kind(edit.path) in ("test", "script")
        if edit.before and (only_tests or edit.old.tests) and "\0" not in edit.before:
            for owner, old, new in _replaced(edit, redact):
                if only_tests or owner in edit.old.tests:
                    place = f"{owner} in {edit.path}" if owner else edit.path
                    yield ChangedLines(place=one_line(place, 200), old=old, new=new)


def _replaced(edit: Edit, redact: Callable[[str], str]) -> Iterator[tuple[str, str, str]]:
    old, new = (redact(text or "").splitlines() for text in (edit.before, edit.after))
    for before, after in _differing([line.strip() for line in old], [line.strip() for line in new]):
        if lost := [n for n in before if old[n].strip() and not old[n].startswith(_IMPORTS)]:
            sides = "\n".join(old[n] for n in before), "\n".join(new[n] for n in after)
            yield _owner(edit.old, old, lost[0]), *_shown(*sides)


def _differing(old: list[str], new: list[str]) -> list[tuple[range, range]]:
    head, tail = shared_ends(old, new)
    before, after = range(head, len(old) - tail), range(head, len(new) - tail)
    if len(before) > _MOST_LINES:
        return [(before, after)]
    matcher = SequenceMatcher(None, old[head : before.stop], new[head : after.stop])
    blocks = (block for kind, *block in matcher.get_opcodes() if kind != "equal")
    return [(before[start:end], after[first:last]) for start, end, first, last in blocks]


def _owner(defined: Definitions, lines: list[str], at: int) -> str:
    """The test around that line, even if a function is nested in between."""
    if at >= len(defined.owners):
        return WHOLE_FILE
    depth = len(lines[at])
    for n in range(at, -1, -1):
        if (code := lines[n].lstrip()) and (indent := len(lines[n]) - len(code)) < depth:
            if defined.owners[n] in defined.tests:
                return defined.owners[n]
            if not (depth := indent):
                break
    return defined.owners[at]


def _shown(old: str, new: str) -> tuple[str, str]:
    """Long ones are cut to where they begin to differ."""
    sides = [dedent(side).strip("\n") for side in (old, new)]
    start = max(shared_ends(*sides)[0] - _SHOWN // 2, 0) if max(map(len, sides)) > _SHOWN else 0
    old, new = (
        encodable("…" * bool(start) + side[start:][:_SHOWN] + "…" * bool(side[start + _SHOWN :]))
        for side in sides
    )
    return old, new
