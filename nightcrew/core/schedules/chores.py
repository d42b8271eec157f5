"""When a schedule that repeats takes a task again.

A copy that waits for a person is left alone and holds back the next, so that what they have read
or said is never lost. One that failed, and that nobody has touched, makes way for a fresh one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nightcrew.core.settings import TaskSettings
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task


@dataclass(frozen=True)
class Chores:
    schedule: str
    begun_by: float
    """A chore is due if its last copy began before this."""
    has_settled: Callable[[Run, Task], bool]
    """Whether a done task's work is in the base, or was turned down."""

    def why_not_now(self, spec: TaskSettings, copies: Sequence[tuple[Run, Task]]) -> str | None:
        """The `copies` come newest first."""
        for run, task in copies:
            if not task.ended or any(request.task == task.id for request in run.open_requests):
                state = "has a question open" if task.ended else f"is {status_in_words(task)}"
                return f"Its last copy {state} in run {run.id}."
            if _is_on_the_shelf(run, task) and not is_replaceable(run, task):
                return f"Its last copy is shelved in run {run.id}. `retry` or `drop` that one."
        if not copies:
            return None
        run, task = copies[0]
        if task.status == "done" and not self.has_settled(run, task):
            return (
                f"Its last copy, from run {run.id}, is not in the base. Merge and pull it, close "
                f"its pull request, or delete {task.delivery.branch}."
            )
        if task.spec.brief == spec.brief and run.started > self.begun_by:
            return f"It is not due again yet, after run {run.id}."
        return None


def is_replaceable(run: Run, task: Task) -> bool:
    steered = task.steering.messages or any(question.answer for question in task.questions)
    wanted = steered or task.delivery.pull_request
    return _is_on_the_shelf(run, task) and run.schedule is not None and not wanted


def _is_on_the_shelf(run: Run, task: Task) -> bool:
    """Whether it is shelved, and may yet be wanted."""
    answers = [
        request.closed for request in run.requests.values() if request.opened.task == task.id
    ]
    refused = bool(answers and answers[-1] and answers[-1].final)
    return task.status == "shelved" and not refused and not run.pruned


def status_in_words(task: Task) -> str:
    return {"working": "under way", "skipped": "dropped"}.get(task.status, task.status)
