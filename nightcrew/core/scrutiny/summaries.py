"""What a test runner's own summary says of how many tests it ran."""

import re
from dataclasses import dataclass

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_COUNTED = re.compile(r"(\d+) (\w+)")
_RAN = {"passed", "passing", "failed", "failing", "error", "errors", "xfailed", "xpassed"}
_SKIPPED = {"skipped", "pending", "ignored", "todo"}

# A group is a number (`total`, `ran`, `skipped`), a list like "2 passed, 1 skipped" (`counts`),
# or a `sign` that some test ran. A pattern with no group says that none did.
_SUMMARIES = {
    "unittest": r"Ran (?P<total>\d+) tests? in \S+\s+[A-Z ]+(?:\(.*?skipped=(?P<skipped>\d+))?",
    # It counts a skipped class or subtest among the skips, and not among the tests.
    "unittest's progress": r"(?P<sign>.* \.\.\. ok|s*\.[.s]*(?=\n-{70}))$",
    "pytest": r"=* ?(?P<counts>no tests ran|\d+ (?:x?passed|x?failed|skipped|deselected|warnings?"
    r"|errors?|tests? collected)(?:, \d+ [a-z ]+)*) in \d+\.\d+s\b",
    "node": r"(?:#|\u2139) (?:(?:pass|fail) (?P<ran>\d+)|skipped (?P<skipped>\d+))$",
    "jest": r"Tests: +(?P<counts>(?:\d+ \w+, )*\d+ total)$|No tests found",
    "vitest": r" +Tests  (?P<counts>\d+ \w+(?: \| \d+ \w+)*) \(\d+\)$|No test files found",
    "mocha": r"  (?P<counts>\d+ (?:passing|pending|failing))(?: \(\w+\))?$",
    "go": r"(?:ok|\?) +\t\S+\t.*\[no test(?: files|s to run)\]|(?P<sign>ok +\t\S+\t|--- FAIL: )",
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
_PATTERNS = [re.compile(f"(?m)^(?:{pattern})") for pattern in _SUMMARIES.values()]


@dataclass(frozen=True)
class Tally:
    ran: int
    skipped: int
    any_ran: bool
    """Some runners show that tests ran, but not how many."""


def read_summaries(output: str) -> Tally | None:
    """Of all the runners in the output together. None if it shows no known one."""
    text = _COLOUR.sub("", output)
    found = [match.groupdict("") for pattern in _PATTERNS for match in pattern.finditer(text)]
    ran = skipped = 0
    for groups in found:
        total, own, skips = (int(groups.get(key) or 0) for key in ("total", "ran", "skipped"))
        counts = [(int(n), word) for n, word in _COUNTED.findall(groups.get("counts", ""))]
        ran += own + max(total - skips, 0) + sum(n for n, word in counts if word in _RAN)
        skipped += skips + sum(n for n, word in counts if word in _SKIPPED)
    signs = any(groups.get("sign") for groups in found)
    return Tally(ran, skipped, any_ran=ran > 0 or signs) if found else None
