"""Which of the base's failing tests a brief asks to fix. The change must make those pass."""

import re
from collections.abc import Iterable

_ABOUT_FAILING = re.compile(r"(?i)\b(fail\w*|pass(es|ing)?|green|red|broken|fix|mend|repair)\b")
_ABOUT_NEW_TESTS = re.compile(r"(?i)\b(add|write|new)( \w+){0,2} (tests?|cases?)\b")
_ABOUT_ALL = re.compile(r"(?i)\b(the|all) (failing|broken|red) tests?\W*( pass\w*\W*)?$")
_TO_LEAVE = re.compile(
    r"(?i)^\W*(ignore|leave|never mind)\b|\b(is|are) (unrelated|out of scope)\b|\bbe ignored\b"
)


def named_in(brief: str, tests: Iterable[str]) -> list[str]:
    """By a test's own name anywhere, or by its file or class in a sentence about failing."""
    asks = [s for s in re.split(r"[.!?]\s+|\n\n|\n\s*[-*] ", brief) if not _TO_LEAVE.search(s)]
    to_fix = [s for s in asks if _ABOUT_FAILING.search(s) and not _ABOUT_NEW_TESTS.search(s)]
    anywhere, about_failing = "\n".join(asks), "\n".join(to_fix)

    def is_named(test: str) -> bool:
        place, _, name = test.partition("[")[0].rpartition("::")
        distinct = re.search(r"\S[_ ]\S|[a-z][A-Z]", name)
        places = [p for p in re.split(r"[/.]", place) if re.search(r"test_|_test|Test|_spec", p)]
        places += [file] if re.search(r"\.[cm]?[jt]sx?$", file := place.rpartition("/")[2]) else []
        return _mentions(anywhere if distinct else about_failing, name) or any(
            _mentions(about_failing, part) for part in places
        )

    tests = list(tests)
    return list(filter(is_named, tests)) or (tests if any(map(_ABOUT_ALL.search, to_fix)) else [])


def _mentions(text: str, name: str) -> bool:
    # `test_app.py::test_one` names one test, and not the others in its file.
    return bool(name and re.search(rf"(?<!\w){re.escape(name)}(?!\w|(\.py)?::|\.test)", text))
