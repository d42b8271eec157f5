"""Cutting a test run's output to the lines that a model needs."""

import re
from collections.abc import Iterator

from nightcrew.core.test_integrity.summaries import summary_lines
from nightcrew.core.text import clip_lines

_SHORT = 400
_LAST_LINES = 5
_LINES_OF_A_FAILURE = 4
_NAMES_A_FAILURE = re.compile(
    r"_+ .*\w.* _+$|\s*(--- )?(FAIL(ED)?|ERROR|not ok|[✖✗✕×●]|thread '.*' panicked)[ :]"  # noqa: RUF001
)
_SAYS_HOW = re.compile(
    r"^(E |> |\s*([-+] |(left|right):)).*\w|_test\.go:\d+: |(?i:\b(expected|actual|received)\b)"
    r"|(?<![\w/])(FAIL|ERROR|panic|error\b)|\w(Error|Exception)\b(?!$)|^\s*\w+(Error|Exception)$"
)
_PARAMETERS = re.compile(r"\[.*")


def summary_of(output: str) -> str:
    """Of a pass: the runners' totals, or the last lines if there are none."""
    lines = summary_lines(output) or output.strip().splitlines()[-_LAST_LINES:]
    return clip_lines("\n".join(line.strip("= ") for line in lines), 2 * _SHORT)


def failures_in(output: str) -> str:
    """Which tests failed, and how, without their source or the tests that passed."""
    if len(output) > _SHORT and (telling := list(_telling(output))):
        totals = [line.strip("= ") for line in summary_lines(output)]
        output = "\n".join([*(line for line in telling if line not in totals), *totals])
    return clip_lines(output.strip(), 6 * _SHORT)


def _telling(output: str) -> Iterator[str]:
    """The first lines of each failure. A test that has parameters is shown once."""
    seen, room = set(), _LINES_OF_A_FAILURE
    for line in (line[:300] for line in output.splitlines()):
        if _NAMES_A_FAILURE.match(line):
            test = _PARAMETERS.sub("", line).strip("_ ")
            room = 0 if test in seen else _LINES_OF_A_FAILURE + 1
            seen.add(test)
        elif not _SAYS_HOW.search(line):
            continue
        if (room := room - 1) >= 0:
            yield line.strip("_= ")
