"""The evidence for a change: its tests, their integrity checks, and its review."""

from collections.abc import Iterator
from itertools import zip_longest

from nightcrew.core.state.evidence import ChangedLines, Conclusion, Round, TestResult
from nightcrew.core.state.task import Task
from nightcrew.core.test_integrity.layout import runs_no_tests
from nightcrew.core.text import clip, count, listed, one_line
from nightcrew.core.values import BlobId
from nightcrew.journal.store import Journal
from nightcrew.views.document import Block, Output, Paragraph, Table

_OUTPUT_LINES = 15
_WITHOUT = {
    "fail": "Its tests fail without the rest of the change.",
    "unknown": "Its tests fail without the rest of the change, but so do the base commit's.",
    "pass": "",  # That is shown as a caveat.
}


def last_lines(
    journal: Journal, output: BlobId | None, most: int = _OUTPUT_LINES
) -> Iterator[Block]:
    if output and (lines := journal.text(output).strip().splitlines()):
        yield Output(clip("\n".join(lines[-most:]), 2_000))


def tally(tests: TestResult) -> str:
    if not (cases := tests.cases):
        return ""
    return f" ({cases.passed:,} passed, {cases.failed:,} failed, {cases.skipped:,} skipped)"


def is_told_by_tally(tests: TestResult) -> bool:
    """Then its output would only push the diff down the page."""
    return tests.outcome == "passed" and tests.cases is not None and not tests.cases.failed


def base_state(task: Task) -> Iterator[Block]:
    if (tests := task.checks.baseline) and tests.outcome != "passed":
        yield Paragraph(
            f"The tests were already red on its base commit: the command {tests.ending}"
            f"{tally(tests)}."
        )


def batch(task: Task) -> Iterator[Block]:
    if not (place := task.delivery.merged_in):
        return
    said = f"It was merged in one batch with {listed(place.others, 50)}."
    if not runs_no_tests(place.tests.command):
        not_alone = ", and were not run on its own commit" * (place.commit != place.tip)
        where = place.tip[:10] + not_alone
        said += f" The tests passed{tally(place.tests)} on them all together, at {where}."
    yield Paragraph(said)


def new_tests(round: Round) -> Iterator[Block]:
    if not (integrity := round.scrutiny):
        return
    if not integrity.test_files:
        yield Paragraph("It adds no test.")
    elif integrity.without is None:
        files = count(len(integrity.test_files), "file")
        yield Paragraph(f"Its tests, in {files}, could not be run without the rest of it.")
    elif said := _WITHOUT[integrity.without]:
        yield Paragraph(said)


def changed_assertions(round: Round) -> Iterator[Block]:
    for lines in round.scrutiny.assertions if round.scrutiny else ():
        yield Paragraph(f"It changes {lines.place}:")
        yield Table(["Before", "After"], list(_line_by_line(lines)))


def _line_by_line(lines: ChangedLines) -> Iterator[list[str]]:
    """A table's cell holds one line, and hides differences in spacing."""
    sides = [lines.old, lines.new or "(removed)"]
    if lines.old.split() == lines.new.split():
        sides = [side.replace(" ", "·").replace("\t", "→") for side in sides]
    columns = (side.split("\n") for side in sides)
    return map(list, zip_longest(*columns, fillvalue=""))


def tester(task: Task) -> Iterator[Block]:
    if work := task.checks.tester_work:
        yield Paragraph(
            f"The tester wrote {listed(work.files)} from the brief alone, and the tests failed on "
            f"the base with that. It says: {clip(work.summary.strip(), 600)}"
        )


def review(round: Round | Conclusion) -> Iterator[Block]:
    if not (verdict := round.verdict):
        return
    if verdict.criteria:
        rows = [
            [j.text, "met" if j.met else "not met", j.confidence, clip(j.comment, 300)]
            for j in verdict.criteria
        ]
        yield Table(["Criterion", "Verdict", "Confidence", ""], rows)
    for finding in verdict.findings:
        where = f" on {finding.file}" if finding.file else ""
        yield Paragraph(f"The reviewer remarks{where}: {clip(finding.comment, 600)}")


def notes(task: Task, round: Round) -> Iterator[Block]:
    """What the coder tells the maintainer, and the commit does not hold."""
    if round.notes:
        yield Paragraph(f"The coder's notes for you: {round.notes}")
    elif earlier := [r.notes for r in task.checks.rounds if r.notes and r.at < round.at]:
        yield Paragraph(f"The coder's notes on an earlier submission: {earlier[-1]}")


def settled_questions(task: Task) -> Iterator[Block]:
    for asked in task.questions:
        if asked.granted:
            yield Paragraph(f"It was allowed to reach {listed(asked.hosts)}.")
        elif asked.answer and not asked.hosts:
            answer = clip(asked.answer, 500)
            yield Paragraph(f"It asked: {one_line(asked.text, 300)} The answer: {answer}")


def house_rules(round: Round) -> Iterator[Block]:
    """A check that fails on the base too, and a hook that could not run, are among the caveats."""
    if passed := [check.command for check in round.checks if check.outcome == "passed"]:
        yield Paragraph(f"The checks passed: {'; '.join(passed)}")
    if round.rewritten:
        yield Paragraph(f"The checks rewrote {listed(round.rewritten)}, before the tests ran.")
    if round.hook and round.hook.message:
        yield Paragraph("Your commit-msg hook accepted its message.")


def evidence(journal: Journal, task: Task, round: Round) -> Iterator[Block]:
    yield from notes(task, round)
    yield from house_rules(round)
    for check in round.checks:
        if check.outcome == "known":
            yield Paragraph(f"As on its base commit, `{check.command}` {check.ending}.")
            yield from last_lines(journal, check.output)
    if (tests := round.tests) and runs_no_tests(tests.command):
        yield Paragraph("No tests were run, since the settings have none.")
    elif tests:
        yield Paragraph(f"The tests {tests.outcome}{tally(tests)}: {tests.command}")
        yield from () if is_told_by_tally(tests) else last_lines(journal, tests.output)
    yield from base_state(task)
    yield from changed_assertions(round)
    if round.scrutiny and (before := round.scrutiny.base_tests):
        what = "checks" if any(c.command == before.command for c in round.checks) else "tests"
        yield Paragraph(
            f"With the {what} as they were before the change, the command {before.ending}:"
        )
        yield from last_lines(journal, before.output)
    yield from new_tests(round)
    yield from tester(task)
    yield Paragraph("The reviewer accepted this change.")
    yield from review(round)
