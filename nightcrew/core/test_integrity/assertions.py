"""The lines of existing tests that a change rewrites or removes, beside what replaces them."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from textwrap import dedent

from nightcrew.core.state.evidence import ChangedLines
from nightcrew.core.test_integrity.definitions import WHOLE_FILE
from nightcrew.core.test_integrity.tampering import Edit, SuiteEdits
from nightcrew.core.text import clip, encodable, one_line

_SHOWN = 400
_MOST_LINES = 20_000  # Beyond that, matching them could take minutes.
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
    old, new = (redact(text or "").splitlines()[:_MOST_LINES] for text in (edit.before, edit.after))
    before, after = ([line.strip() for line in lines] for lines in (old, new))
    for kind, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        lost = [n for n in range(start, end) if old[n].strip() and not old[n].startswith(_IMPORTS)]
        if kind != "equal" and lost:
            owner = edit.old.owners[lost[0]] if edit.old.owners[lost[0] :] else WHOLE_FILE
            yield owner, _shown(old[start:end]), _shown(new[new_start:new_end])


def _shown(lines: list[str]) -> str:
    return encodable(clip(dedent("\n".join(lines)).strip("\n"), _SHOWN))
