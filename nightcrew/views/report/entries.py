"""The report's entry for each task: how it ended, the evidence, and what to type next."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from nightcrew.core.names import PARTIAL_SUFFIX
from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.review.submissions import branch_is_current
from nightcrew.core.state.evidence import Round
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import TESTER, Task
from nightcrew.core.test_integrity.layout import runs_no_tests
from nightcrew.core.text import count, first_line, listed, one_line
from nightcrew.journal.store import Journal
from nightcrew.views.conflicts.order import Conflicts
from nightcrew.views.document import Block, Commands, Heading, Output, Paragraph
from nightcrew.views.landings import Landing, Landings
from nightcrew.views.links import run_argument
from nightcrew.views.patches import as_diffed
from nightcrew.views.report.evidence import (
    base_state,
    batch,
    house_rules,
    is_told_by_tally,
    last_lines,
    new_tests,
    notes,
    review,
    settled_questions,
    tally,
    tester,
)
from nightcrew.views.report.following import pull_request
from nightcrew.views.shelf import next_step
from nightcrew.views.status import view_task

_TEST_LINES = 4
_UNKNOWN = Landing(outcome="unknown")


def tests_run(journal: Journal, run: Run, round: Round, lines: int) -> Iterator[Block]:
    """The test command, and the end of what it printed."""
    if (tests := round.tests) and not runs_no_tests(tests.command):
        outcome = tests.outcome.replace("_", " ")
        yield Paragraph(f"The tests {outcome}{tally(tests)}: {tests.command}")
        if not (run.pruned or is_told_by_tally(tests)):
            yield from last_lines(journal, tests.output, lines)


def whereabouts(run: Run, task: Task, landings: Landings) -> str:
    """Where a done task's change is now."""
    landing, branch = landings.get(task.id, _UNKNOWN), task.delivery.branch
    if merged := task.delivery.merged:
        return f"Merged into {run.pins.base} as {merged[:10]}"
    match landing.outcome:
        case "landed":
            return f"Merged into {run.pins.base} with {str(landing.commit)[:10]}"
        case "reverted":
            return f"Merged, and then reverted {landing.detail}"
        case "closed":
            return f"Not merged, and {branch} was deleted"
        case "open" | "unknown":
            return f"On {branch}"


@dataclass(frozen=True)
class Entries:
    journal: Journal
    run: Run
    remarks: dict[str, str]
    landings: Landings
    conflicts: Conflicts

    def of(self, tasks: list[Task]) -> Iterator[Block]:
        """Tasks that could not start for the same reason share an entry."""
        groups = defaultdict(list)
        for task in tasks:
            not_started = task.status == "shelved" and not task.files.start
            groups[not_started, task.reason if not_started else task.id].append(task)
        for group in groups.values():
            yield from self._could_not_start(group) if len(group) > 1 else self._task(group[0])
        yield from self._for_all(tasks)

    def _for_all(self, tasks: list[Task]) -> Iterator[Block]:
        run = run_argument(self.run)
        ways = [step.way for task in tasks if (step := next_step(self.run, task))]
        if len(ways) > 1 and set(ways) == {"retry"}:
            yield Commands([(f"nightcrew retry {run} --all", "or retry them all at once")])
        if any(self.landings.get(task.id, _UNKNOWN).outcome == "landed" for task in tasks):
            yield Commands([(f"nightcrew clean {run}", "delete the branches that have landed")])

    def _could_not_start(self, tasks: list[Task]) -> Iterator[Block]:
        ids = [task.id for task in tasks]
        yield Heading(f"{count(len(ids), 'task')} could not start: {listed(ids, 20)}", 3)
        yield Paragraph(str(tasks[0].reason))
        yield from last_lines(self.journal, tasks[0].output)
        if steps := [step for task in tasks if (step := next_step(self.run, task))]:
            yield Commands([(step.command, step.purpose) for step in steps])

    def _task(self, task: Task) -> Iterator[Block]:
        if task.answer:
            yield from _answered(task)
        else:
            yield from self._done(task) if task.status == "done" else self._not_done(task)
        yield from base_state(task)
        yield from (Paragraph(f"Flagged: {flag}") for flag in caveats_of(task))
        if remark := self.remarks.get(task.id):
            yield Paragraph(remark)
        if remark := self.remarks.get(task.id + TESTER):
            yield Paragraph(f"Its tester: {remark}")
        if not self.run.pruned and (commands := list(self._commands(task))):
            yield Commands(commands)
        if step := next_step(self.run, task):
            yield Paragraph("To move it on:")
            yield Commands([(step.command, step.purpose)])

    def _done(self, task: Task) -> Iterator[Block]:
        run, last = self.run, task.checks.rounds[-1]
        yield Heading(f"{task.id}: {one_line(last.subject)}", 3)
        passed = "It passed the tests and the review"
        if last.tests and runs_no_tests(last.tests.command):
            passed = "No tests were run, since the settings have none. It passed the review"
        where, rounds = whereabouts(run, task, self.landings), len(task.checks.rounds)
        size = as_diffed(self.journal, run, last.change).size
        yield Paragraph(f"{where}: {size}. {passed} after {count(rounds, 'submission')}.")
        yield from batch(task)
        waits = self._waits(task)
        if label := self.conflicts.label(task.id):
            yield Paragraph(f"It {label}.")
        if run.was_added(task) and task.files.start and waits and not task.spec.after:
            yield Paragraph(f"It was added later, and is based on {task.files.start.commit[:10]}.")
        yield from pull_request(run, task)
        if task.spec.after and waits:
            yield Paragraph(f"Its branch also holds the work of {', '.join(task.spec.after)}.")
        yield Paragraph(f"The brief: {one_line(task.spec.brief, 300)}")
        yield from settled_questions(task)
        yield from notes(task, last)
        yield from house_rules(last)
        yield from tests_run(self.journal, run, last, _TEST_LINES)
        yield from new_tests(last)
        yield from tester(task)
        yield from review(last)

    def _not_done(self, task: Task) -> Iterator[Block]:
        yield Heading(f"{task.id}: {one_line(first_line(task.spec.brief))}", 3)
        progress = f"At {task.phase}, after {count(task.agents.turns, 'turn')}."
        state = "Queued." if task.status == "queued" else progress
        yield Paragraph(view_task(self.run, task).reason or state)
        yield from last_lines(self.journal, task.output)
        if place := task.delivery.sent_in:
            base, commit = self.run.pins.base, place.commit[:10]
            yield Paragraph(f"Its batch was being pushed, so it may be in {base} as {commit}.")
        yield from pull_request(self.run, task)
        if task.delivery.branch and not branch_is_current(task):
            yield Paragraph(f"An earlier version is on {task.delivery.branch}.")
        elif branch := task.delivery.branch:
            partial = "partial " * branch.endswith(PARTIAL_SUFFIX)
            yield Paragraph(f"Its {partial}work is on {branch}.")

    def _waits(self, task: Task) -> bool:
        """Whether its branch is still there to be merged, as far as is known."""
        outcome = self.landings.get(task.id, _UNKNOWN).outcome
        return not task.delivery.merged and outcome in ("open", "unknown")

    def _commands(self, task: Task) -> Iterator[tuple[str, str]]:
        target, repo = f"{run_argument(self.run)} {task.id}", self.run.settings.repo
        if task.files.start and task.files.snapshot != task.files.start.snapshot:
            yield f"nightcrew diff {target}", "read the change"
        if task.status == "done":
            yield f'nightcrew steer {target} "..."', "have it revised"
        if task.status == "done" and self._waits(task):
            if self.run.is_following(task):
                yield f"nightcrew drop {target}", "stop following its pull request"
            elif task.delivery.pull_request:
                yield f"nightcrew steer {target} --from-pr", "have its review comments addressed"
            elif repo.startswith("/"):
                yield f"git -C {shlex.quote(repo)} merge {task.delivery.branch}", "merge it"
            else:
                yield f"git pull origin {task.delivery.branch}", "merge it"
        if task.answer:
            yield f'nightcrew steer {target} "..."', "ask more, or have it make the change"
        if task.status == "shelved":
            yield f"nightcrew trace {run_argument(self.run)} --task {task.id}", "see what happened"


def _answered(task: Task) -> Iterator[Block]:
    yield Heading(f"{task.id}: {one_line(first_line(task.spec.brief))}", 3)
    yield from settled_questions(task)
    yield Output(str(task.answer))
    yield Paragraph("The reviewer accepted this answer.")
    yield from review(task.checks.conclusion) if task.checks.conclusion else ()
