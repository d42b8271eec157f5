"""What a test runner's own summary says of how many tests it ran."""

import re
from dataclasses import dataclass

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_COUNTED = re.compile(r"(\d+) (\w+)")
_NUMBERS = ("total", "ran", "failed", "skipped")
_RAN = {"passed", "passing", "failed", "failing", "error", "errors", "xfailed", "xpassed"}
_SKIPPED = {"skipped", "pending", "ignored", "todo"}

# A group is one of those numbers, a list like "2 passed, 1 skipped" (`counts`), or a `sign` that
# some test ran. A pattern with no group says that none did.
_SUMMARIES = {
    "unittest": r"Ran (?P<total>\d+) tests? in \S+\s+[A-Z ]+(?:\(.*?skipped=(?P<skipped>\d+))?",
    # It counts a skipped class or subtest among the skips, and not among the tests.
    "unittest's progress": r"(?P<sign>.* \.\.\. ok|s*\.[.s]*(?=\n-{70}))$",
    "pytest": r"=* ?(?P<counts>no tests ran|\d+ (?:x?passed|x?failed|skipped|deselected|warnings?"
    r"|errors?|tests? collected)(?:, \d+ [a-z ]+)*) in \d+\.\d+s\b",
    "node": r"\S pass (?P<ran>\d+)\n\S fail (?P<failed>\d+)\n.*\n\S skipped (?P<skipped>\d+)$",
    "jest": r"Tests: +(?P<counts>(?:\d+ \w+, )*\d+ total)$|No tests found",
    "vitest": r" +Tests  (?P<counts>\d+ \w+(?: \| \d+ \w+)*) \(\d+\)$|No test files found",
    "mocha": r"  (?P<counts>\d+ (?:passing|pending|failing))(?: \(\w+\))?$",
    "go": r"(?:ok|\?) +\t\S+\t.*\[no test(?: files|s to run)\]|(?P<sign>ok +\t\S+\t|FAIL\t\S+\t)"
    r"|(?<=\ds\n)FAIL$|(?<=[\])]\n)FAIL$",
    "cargo": r"test result: \w+\. (?P<counts>\d+ passed; \d+ failed; \d+ ignored)",
    "rspec": r"(?P<total>\d+) examples?, \d+ failures?(?:, (?P<skipped>\d+) pending)?",
    "minitest": r"(?P<total>\d+) runs, \d+ assertions, .* (?P<skipped>\d+) skips",
    "maven": r"(?:\[\w+\] )?Tests run: (?P<total>\d+), .* Skipped: (?P<skipped>\d+)$"
    r"|\[INFO\] (?:No tests to run|Tests are skipped)\.",
    "phpunit": r"OK \((?P<ran>\d+) tests?, |No tests executed!"
    r"|Tests: (?P<total>\d+), Assertions: (?:.*Skipped: (?P<skipped>\d+))?",
    "ctest": r"\d+% tests passed, \d+ tests failed out of (?P<total>\d+)|No tests were found!",
    "tap": r"1\.\.0\b|ok \d+ .*# (?i:skip)|(?P<sign>(?:not )?ok \d+\b)",
}
_FAILURES = re.compile(
    r"\b[1-9]\d* (tests )?(failed|failing|errors?|failures?)\b|\b(fail|Failures:|Errors:) [1-9]"
    r"|\bFAILED\b|^FAIL\b"
)
_STOPPED_EARLY = re.compile(r"(?m)^!+ (stopping after \d+ failures|\S*Interrupted: )")
_PATTERNS = [re.compile(f"(?m)^(?:{pattern})") for pattern in _SUMMARIES.values()]


@dataclass(frozen=True)
class Tally:
    ran: int
    skipped: int
    any_ran: bool
    """Some runners show that tests ran, but not how many."""
    ends_in_failure: bool = False
    """By the last summary. An earlier one may be of a first try, or of a runner under test."""
    summaries: int = 0
    failing_summaries: int = 0


def read_summaries(output: str) -> Tally | None:
    """Of all the runners in the output together. None if it shows no known one."""
    text = _COLOUR.sub("", output)
    matches = [match for pattern in _PATTERNS for match in pattern.finditer(text)]
    if not matches:
        return None
    ran, skipped, signs = 0, 0, False
    for groups in (match.groupdict("") for match in matches):
        total, passes, failures, skips = (int(groups.get(key) or 0) for key in _NUMBERS)
        counts = [(int(n), word) for n, word in _COUNTED.findall(groups.get("counts", ""))]
        ran += passes + failures + max(total - skips, 0)
        ran += sum(n for n, word in counts if word in _RAN)
        skipped += skips + sum(n for n, word in counts if word in _SKIPPED)
        signs |= bool(groups.get("sign"))
    lines = (match[0] for match in sorted(matches, key=lambda match: match.end()))
    failing = [bool(_FAILURES.search(line)) and not line.endswith("... ok") for line in lines]
    whole = sum(match.lastgroup not in (None, "sign") for match in matches)
    return Tally(ran, skipped, ran > 0 or signs, failing[-1], whole, sum(failing))


def summary_lines(output: str) -> list[str]:
    """The lines that hold the runners' totals. Go has none, but a line for each package."""
    spans = sorted(
        match.span()
        for pattern in _PATTERNS
        for match in pattern.finditer(output)
        if match.lastgroup not in (None, "sign") or match[0].startswith("ok  \t")
    )
    whole = (output[start:end] + output[end : end + 200].partition("\n")[0] for start, end in spans)
    return [line for text in whole for line in text.splitlines() if line.strip()]


def stopped_early(output: str) -> bool:
    """Whether a failure kept other tests from running."""
    return bool(_STOPPED_EARLY.search(_COLOUR.sub("", output)))
