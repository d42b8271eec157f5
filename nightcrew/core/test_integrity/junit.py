"""Per-test results, which let a repository with known failures be worked on."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal
from xml.etree import ElementTree

from nightcrew.core.test_integrity.summaries import Tally
from nightcrew.core.text import listed
from nightcrew.core.values import digest

Outcome = Literal["skipped", "passed", "failed"]
Outcomes = dict[str, Outcome]

_WORST_LAST: tuple[Outcome, ...] = ("skipped", "passed", "failed")
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|\S*/(tmp|workspaces)/\S*|(?<=\w):\d+|line \d+|[\d.]+ ?m?s\b")


def read_reports(reports: Iterable[bytes]) -> tuple[Outcomes | None, dict[str, str]]:
    """How each test ended, and a digest of each failure. None if there is no JUnit XML."""
    outcomes: Outcomes = {}
    symptoms: dict[str, str] = {}
    try:
        roots = [ElementTree.fromstring(report) for report in reports]
    except (ElementTree.ParseError, ValueError, LookupError):
        return None, {}
    if not roots or any(root.tag not in ("testsuites", "testsuite") for root in roots):
        return None, {}
    for case in (case for root in roots for case in root.iter("testcase")):
        name = "::".join(filter(None, [case.get("classname"), case.get("name")]))
        failures = [child for child in case if child.tag in ("failure", "error")]
        skipped = case.find("skipped") is not None
        outcome: Outcome = "failed" if failures else "skipped" if skipped else "passed"
        outcomes[name] = max(outcome, outcomes.get(name, outcome), key=_WORST_LAST.index)
        if failures:
            symptoms[name] = digest(symptoms.get(name), *map(_symptom, failures))
    return outcomes, symptoms


def _symptom(failure: ElementTree.Element) -> str:
    """What went wrong, without the stack, whose lines move with any edit."""
    text = (failure.text or "").strip()
    said = failure.get("message") or re.split(r"\n\s+at ", text)[0]
    return _INCIDENTAL.sub("", "\n".join([said, *re.findall(r"(?m)^E  .*", text)]))


def having(outcomes: Outcomes | None, outcome: Outcome) -> list[str]:
    return [name for name, own in (outcomes or {}).items() if own == outcome]


@dataclass(frozen=True)
class Trial:
    """One run of the test command."""

    code: int | None
    """None if it did not exit by itself."""
    outcomes: Outcomes | None
    summaries: Tally | None = None
    symptoms: dict[str, str] = field(default_factory=dict)
    cut_short: bool = False
    """Whether a failure kept a part of the command from running, so that none can be excused."""
    unexcused: tuple[str, ...] = ()
    """Failures that count although the base has them too."""
    worse_than_base: bool = False
    """By its summaries, whatever the exit code says."""

    @property
    def tally(self) -> Tally | None:
        """None if the runner does not say what it ran."""
        if self.outcomes is None:
            return self.summaries
        skipped = len(having(self.outcomes, "skipped"))
        ran = len(self.outcomes) - skipped
        return Tally(ran, skipped, True) if ran else self.summaries or Tally(0, skipped, False)

    @property
    def ran_nothing(self) -> bool:
        return self.code == 0 and self.tally is not None and not self.tally.any_ran

    @property
    def hides_failures(self) -> bool:
        """As a pipe or `|| true` does. With a report, each failure is judged by its name."""
        failed = self.summaries is not None and self.summaries.ends_in_failure
        return self.code == 0 and self.outcomes is None and (failed or self.worse_than_base)

    def new_failures(self, base: "Trial | None") -> list[str]:
        known = set(having(base.outcomes if base else None, "failed"))
        return [name for name in having(self.outcomes, "failed") if name not in known]

    def passes(self, base: "Trial | None") -> bool:
        """A command that fails passes only if it fails just as it did on the base commit."""
        unproven = self.ran_nothing or self.hides_failures or self.cut_short
        if self.code is None or unproven or self.unexcused or self.new_failures(base):
            return False
        ran = having(self.outcomes, "failed") and having(self.outcomes, "passed")
        return self.code == 0 or bool(ran and base and base.code == self.code)


def lost_tests(base: Outcomes | None, now: Outcomes | None) -> Iterator[str]:
    """What the runner's own report shows of tests that ran before the change, and no longer do."""
    if not base:
        return
    if now is None:
        yield "The tests wrote no JUnit report, which they do on the base commit."
        return
    # The parameters in a test's name may come from the code under test.
    running = {_stem(name) for name, outcome in now.items() if outcome != "skipped"}
    ran = [name for name, outcome in base.items() if outcome != "skipped"]
    # A file that could not be loaded is reported in place of its tests.
    loaded = {name for name in having(base, "failed") if _holds_any(name, running)}
    moved = {_own_name(name) for name in running - set(map(_stem, base))}
    missing = (name for name in ran if _stem(name) not in running and name not in loaded)
    if gone := [name for name in missing if name in now or _own_name(name) not in moved]:
        yield f"These ran on the base commit, and no longer do: {listed(gone)}."


def _stem(name: str) -> str:
    return name.partition("[")[0]


def _own_name(name: str) -> str:
    return _stem(name).rpartition("::")[2]


def _holds_any(file: str, tests: Iterable[str]) -> bool:
    prefix = file.partition("::")[0] if file.endswith(("js", "ts", "sx")) else file
    return any(test.startswith((f"{prefix}::", f"{prefix}.")) for test in tests)


_FINDS_NONE = re.compile(r"(?i)no tests? (ran|found|files found)|\bRan 0 tests|\d deselected in ")
_LOW_COVERAGE = re.compile(r"(?i)required test coverage|coverage (failure|threshold|for \w+ \()")
_FAILURES = re.compile(r"\b[1-9]\d* (failed|failing|errors?)\b|(?m:^FAILED)")


def only_misses_the_new_tests(output: str) -> bool:
    """Without the change's tests a runner may find none, or too little coverage. None failed."""
    missing = _FINDS_NONE.search(output) or _LOW_COVERAGE.search(output)
    return bool(missing) and not _FAILURES.search(output)
