"""What a change does to the tests that were there before it, as far as its text shows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from nightcrew.core.test_integrity.definitions import WHOLE_FILE, Definitions, definitions
from nightcrew.core.test_integrity.layout import Layout, is_named_as_test
from nightcrew.core.test_integrity.runners import narrows, with_base_runner
from nightcrew.core.text import listed, one_line

_SOURCES = (".py", ".go", ".rs", "js", "ts", ".jsx", ".tsx", ".rb", ".java", ".kt", ".cs", ".php")


@dataclass(frozen=True)
class Edit:
    path: str
    before: str | None
    after: str | None

    @cached_property
    def old(self) -> Definitions:
        return self._defined(self.before)

    @cached_property
    def new(self) -> Definitions:
        return self._defined(self.after)

    def _defined(self, text: str | None) -> Definitions:
        return definitions(text if text and self.path.endswith((*_SOURCES, ".bats")) else "")


def concerns_tests(layout: Layout, path: str) -> bool:
    """Rust keeps tests beside the code."""
    return layout.kind(path) is not None or path.endswith(".rs")


@dataclass(frozen=True)
class SuiteEdits:
    """The edits of a change that concern tests."""

    layout: Layout
    edits: Sequence[Edit]
    tests: Sequence[str]
    """The test files of the base."""

    @cached_property
    def test_only(self) -> list[Edit]:
        """The edits to files that hold only tests, or what runs them."""
        return [e for e in self.edits if self.layout.kind(e.path) in ("test", "config", "script")]

    @cached_property
    def with_base_runners(self) -> dict[str, str]:
        """Each shared file whose runner's part was changed, with that part put back."""
        shared = (e for e in self.edits if self.layout.kind(e.path) == "shared" and e.after)
        with_base_runners = {
            e.path: with_base_runner(self.layout, e.path, e.before or "", e.after or "")
            for e in shared
        }
        return {path: text for path, text in with_base_runners.items() if text is not None}

    @property
    def files(self) -> list[str]:
        inline = (e.path for e in self.edits if e.old.tests != e.new.tests)
        return sorted({*(e.path for e in self.test_only), *self.with_base_runners, *inline})

    def tampering(self) -> Iterator[str]:
        moved = self._added_tests()
        for edit in self.edits:
            path, kind = one_line(edit.path, 200), self.layout.kind(edit.path)
            if kind in ("config", "shared", "script"):
                folder = "".join(edit.path.rpartition("/")[:2])
                governs = edit.before or any(test.startswith(folder) for test in self.tests)
                if governs and narrows(self.layout, edit.path, edit.before or "", edit.after or ""):
                    yield f"It changes which tests run, or what counts as a pass, in {path}."
                continue
            if gone := [name for name in edit.old.tests - edit.new.tests if not moved[name]]:
                yield f"It removes {listed(gone)} from {path}."
            elif kind and edit.after is None and not edit.old.tests and not self._is_moved(edit):
                yield f"It deletes {path}."
            if skipped := self._newly_skipped(edit):
                yield f"It skips {listed(skipped)} in {path}."
            if kind and _ends_the_run(edit.after) and not _ends_the_run(edit.before):
                yield f"It ends the test run early, in {path}."
            if edit.new.focused > edit.old.focused:
                yield f"It focuses on some tests in {path}, which skips the others."

    def _added_tests(self) -> Counter[str]:
        """Tests that are new to a file in which the runner will find them."""
        found = (
            e
            for e in self.edits
            if is_named_as_test(e.path) or e.old.tests or e.path.endswith(".rs")
        )
        return sum((e.new.tests - e.old.tests for e in found), Counter())

    def _is_moved(self, deleted: Edit) -> bool:
        name = deleted.path.rpartition("/")[2]
        return any(
            e.after == deleted.before and e.path.endswith(f"/{name}") for e in self.test_only
        )

    def _newly_skipped(self, edit: Edit) -> list[str]:
        """A new test may well be skipped on some platform. One that moved is not new."""
        left = {name for e in self.edits for name in e.old.tests - e.new.tests}
        had = edit.old.functions if edit.old.tests else set()
        elsewhere = sum((e.old.skips - e.new.skips for e in self.edits), Counter[str]())
        more = edit.new.skips - edit.old.skips - elsewhere
        return ["every test" if n == WHOLE_FILE else n for n in more if n in had or n in left]


def _ends_the_run(source: str | None) -> bool:
    exits = re.search(r"(?m)^(os\._exit|process\.exit)\(0?\)", source or "")
    return bool(exits or (source and "func TestMain(" in source and ".Run(" not in source))
