"""The tester: a second stream of work on a task, and the rules by which the two are merged.

It is a `Task` of its own, so it has its own steps, workspace and checkpoints. Neither stream sees
the other until both have finished, and so it cannot matter which finishes first.

    spend      adds up, under the one budget of the task
    findings   are appended to the coder's
    files      merge three ways. A conflict goes to the coder, and is flagged.
    verdicts   must agree: the tester's tests must pass as it wrote them. A coder that insists
               otherwise is taken to a person, like one that gets round any other test.
"""

from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.state.events import Event, TaskFlagged, TaskRetried, TaskSkipped, TesterCalled
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line


def wants_tester(run: Run, task: Task) -> bool:
    # Tests that joined after the first run of the suite could miss the review.
    tested = task.checks.test_runs or (task.phase == "testing" and task.attempts.retry.begun)
    untested = task.files.start and task.active and not (tested or task.checks.tester_work)
    wanted = run.settings.roles.tester and not task.writes_tests
    return bool(wanted and untested and not run.tester_of(task))


def call_testers(run: Run) -> list[Event]:
    """Only `plan_run` records this, since only `Run` can start the tester's workflow."""
    return [TesterCalled(task=task.id) for task in run.tasks.values() if wants_tester(run, task)]


def is_ready_to_join(run: Run, task: Task) -> bool:
    tester = run.tester_of(task)
    return bool(tester and tester.status == "done" and not task.checks.tester_work)


def pending_for_tester(run: Run, tester: Task) -> TaskSkipped | TaskRetried | None:
    """It works only for as long as its task does."""
    task = run.tasks[tester.spec.id]
    if tester.ended:
        return TaskRetried(task=tester.id) if tester.skipped_for and not task.ended else None
    if (approval := tester.agents.tool_approval) and approval.stage == "sent":
        # A person must still be asked whether that call happened.
        return None
    if task.ended:
        return TaskSkipped(task=tester.id, reason=f"{task.id} is {task.status}.", follows=task.id)
    if run.settings.roles.tester is None:
        return TaskSkipped(task=tester.id, reason="[roles.tester] was taken out of the settings.")
    return None


def note_missing_tests(run: Run, task: Task) -> list[Event]:
    """A tester that failed is flagged, and the task goes on without it."""
    tester = run.tester_of(task)
    if task.phase != "testing" or task.checks.test_runs or not tester or tester.status == "done":
        return []
    flag = f"The tester left no tests. {one_line(tester.reason or '', 300)}"
    return [] if flag in task.flags else [TaskFlagged(task=task.id, flag=flag)]


def findings(tester: Task) -> tuple[str, ...]:
    base, tests = tester.checks.baseline, tester.checks.rounds[-1].tests
    found = list(caveats_of(tester))
    if base and base.outcome != "passed" and not (tests and tests.cases):
        found.append("The base was red already, so its tests may not be what fails there.")
    return tuple(f"The tester: {finding}" for finding in found)
