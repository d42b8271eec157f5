"""Cutting a test run's output to the lines that a model needs."""

import re

from nightcrew.core.test_integrity.summaries import summary_lines
from nightcrew.core.text import clip

_SHORT = 400
_LAST_LINES = 5
_FAILING = re.compile(
    r"^(E |> |_{3,} .* _{3,}$|\s*(not ok|[✖✗✕×●]|[-+] |(left|right):))|_test\.go:\d+: "  # noqa: RUF001
    r"|(?i:\b(expected|actual|received|panic\w*)\b)|(?<![\w/])(FAIL|ERROR|error\b)"
    r"|\w(Error|Exception)\b(?!$)|^\s*\w+(Error|Exception)$"
)


def summary_of(output: str) -> str:
    """Of a pass: the runners' totals, or the last lines if there are none."""
    lines = summary_lines(output) or output.strip().splitlines()[-_LAST_LINES:]
    return clip("\n".join(line.strip("= ") for line in lines), 2 * _SHORT)


def failures_in(output: str) -> str:
    """Which tests failed, and how, without their source or the tests that passed."""
    lines = [line[:300] for line in output.strip().splitlines()]
    telling = [line for line in lines if _FAILING.search(line)]
    if len(output) > _SHORT and telling:
        lines = [*telling, *summary_lines(output)]
    return clip("\n".join(dict.fromkeys(line.strip("_= ") for line in lines)), 6 * _SHORT)
