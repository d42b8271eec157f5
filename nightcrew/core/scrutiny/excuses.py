"""Which failures of the base a change may not leave behind."""

import re
from collections.abc import Iterable

_ABOUT_FAILING = re.compile(r"(?i)\b(fail\w*|pass(es|ing)?|green|red|broken)\b")
_ABOUT_NEW_TESTS = re.compile(r"(?i)\b(add|write|new)\b")


def named_in(brief: str, tests: Iterable[str]) -> list[str]:
    """By a test's own name anywhere, or by its file or class where the talk is of failing."""
    about_failing = "\n".join(
        sentence
        for sentence in re.split(r"[.!?]\s+|\n\n", brief)
        if _ABOUT_FAILING.search(sentence) and not _ABOUT_NEW_TESTS.search(sentence)
    )

    def is_named(test: str) -> bool:
        place, _, name = test.partition("[")[0].rpartition("::")
        distinct = re.search(r"\S[_ ]\S|[a-z][A-Z]", name)
        places = [part for part in re.split(r"[/.]", place) if re.search(r"_|[a-z][A-Z]", part)]
        places += [file] if re.search(r"\.[cm]?[jt]sx?$", file := place.rpartition("/")[2]) else []
        return _mentions(brief if distinct else about_failing, name) or any(
            _mentions(about_failing, part) for part in places
        )

    return list(filter(is_named, tests))


def _mentions(text: str, name: str) -> bool:
    # `test_app.py::test_one` names one test, and not the others in its file.
    return bool(name and re.search(rf"(?<!\w){re.escape(name)}(?!\w|(\.py)?::|\.test)", text))
