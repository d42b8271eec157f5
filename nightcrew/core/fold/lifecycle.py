"""Every transition of a task's phase and status.

The phase says how far the work has come:

    setup -> coding -> testing -> reviewing -> delivering
               ^        |   ^         |          |    |
               +--------+---|---------+----------+    |    failed tests, findings, a person
               |            |                         v
               +------------+--------------------- syncing  the base or the branch has moved

The status says whether it is moving:

    queued -> working <-> waiting (for a person)
      ^          |
      +---- done, answered, shelved or skipped

The phase outlasts a stay on the shelf, so a retry carries on where the task stood.
"""

from nightcrew.core.fold.checks import judge_tests
from nightcrew.core.fold.questions import is_awaited
from nightcrew.core.state import events as e
from nightcrew.core.state.task import Phase, Task


def apply(task: Task, event: e.TaskEvent, t: float) -> Task:
    moved = _with_status(task, event, t)
    if is_requeued(task, event):
        moved = moved.but(status="queued", reason=None, output=None, skipped_for=None)
    phase = next_phase(task, event)
    return moved if phase == task.phase else moved.but(phase=phase)


def next_phase(task: Task, event: e.TaskEvent) -> Phase:
    match event:
        case e.Prepared() | e.GaveUp():
            return "coding"
        case e.Submitted():
            return "testing"
        case e.Joined():  # The tester's tests were merged in. The coder resolves any conflict.
            return task.phase if event.change else "coding"
        case e.Tested():
            return _after_tests(task, event)
        case e.Concluded():  # A finding has no tests, and nothing to deliver.
            return "reviewing"
        case e.Reviewed():
            return "delivering" if event.verdict.accept and not task.checks.conclusion else "coding"
        case e.Outdated() | e.LeftBehind() | e.FeedbackTaken():
            return "syncing"
        case e.PullMerged():
            return "delivering"
        case e.Rebased():
            return "testing" if event.change else "coding"
        case e.TaskReopened():
            return _after_steering(task)
        case _:
            return task.phase


def _after_tests(task: Task, event: e.Tested) -> Phase:
    match judge_tests(task, event):
        case "passed":
            return "reviewing"
        case "still_accepted":
            return "delivering"
        case "checks_failed" | "tests_failed" | "tampered" | "not_failing":
            return "coding"
        case "timed_out" | "tester_done":
            return task.phase


def _after_steering(task: Task) -> Phase:
    """Work that was delivered may have been built on since, so it is rebased first."""
    if task.files.start is None:
        return "setup"
    delivered = task.delivery.tip or task.delivery.merged
    return "syncing" if delivered and task.phase in ("delivering", "syncing") else "coding"


def is_requeued(task: Task, event: e.TaskEvent) -> bool:
    """Whether the task comes back after it had ended. Its limits then begin anew."""
    if isinstance(event, e.TaskReopened | e.LeftBehind | e.FeedbackTaken):
        return task.ended
    return isinstance(event, e.TaskRetried)


def _with_status(task: Task, event: e.TaskEvent, t: float) -> Task:
    match event:
        case e.StepStarted():
            return task.but(status="working", held=None, reason=None)
        case e.StepFailed():
            return task.but(reason=f"Will retry after: {event.error}" if event.retry_at else None)
        case e.TaskHeld():
            held = task.but(held=event.cause, held_until=event.until or 0)
            return held.but(status="working", reason=event.detail)
        case e.TaskBlocked():
            return task.but(status="waiting", request=event.request, held=None, reason=None)

        case e.Delivered(onward=False) | e.PullRequestOpened() | e.Merged():
            return task.but(status="done", dropped=None)
        case e.PullMerged():
            return _stopped(task).but(status="done", reason=None, output=None, dropped=None)
        case e.Tested() if judge_tests(task, event) == "tester_done":
            return task.but(status="done", dropped=None)
        case e.Reviewed() if event.verdict.accept and task.checks.conclusion:
            return task.but(status="answered", dropped=None)

        case e.ModelReplied(ending="refused"):
            return task.but(ending=f"The {task.role}'s model refused to answer.")
        case e.GaveUp():
            author = "tester" if task.writes_tests else "coder"
            return task.but(ending=f"The {author} gave up: {event.reason}")
        case e.Submitted() | e.Concluded() | e.TaskReopened():
            return task.but(ending=None)
        case e.QuestionAnswered() if is_awaited(task.questions[event.number]):
            return task.but(ending=None)  # It may have given up for want of this answer.
        case e.TaskDeclined() if task.writes_tests:  # It has no branch to save its work on.
            return task.but(status="shelved", reason=event.reason, request=None, held=None)
        case e.TaskDeclined():
            return task.but(status="working", declined_at=t, ending=event.reason)
        case e.PartialWorkSaved():
            return task.but(declined_at=0)
        case e.TaskShelved():
            return _stopped(task).but(status="shelved", reason=event.reason, output=event.output)

        case e.TaskDropped():
            return task.but(dropped=event.reason)
        case e.TaskSkipped():
            skipped = _stopped(task).but(status="skipped", reason=event.reason)
            return skipped.but(dropped=None, skipped_for=event.follows)
        case _:
            return task


def _stopped(task: Task) -> Task:
    return task.but(ending=None, declined_at=0, request=None, held=None)


def after_answer(task: Task) -> Task:
    """The request that the task waited on has been closed."""
    return task.but(status="working", request=None, reason=None)


def after_fork(task: Task) -> Task:
    return task.but(status="queued", reason=None, request=None, held=None, dropped=None)
