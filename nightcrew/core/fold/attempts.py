"""The part of the fold that follows a task's attempts: each intent, then its outcome or failure."""

from nightcrew.core.fold.lifecycle import is_requeued
from nightcrew.core.state import events as e
from nightcrew.core.state.task import Attempts, RetryState, Task


def apply(task: Task, event: e.TaskEvent) -> Attempts:
    attempts, retry = task.attempts, task.attempts.retry
    match event:
        case e.StepStarted():
            return attempts.but(
                current=event, count=event.attempt, sent=False, retry=retry.but(begun=True)
            )
        case e.ModelSent():
            return attempts.but(sent=True)
        case e.StepFailed():
            retry = retry.but(
                failures=retry.failures + (event.retry_at is not None),
                counted=retry.counted + event.counted,
                lost=retry.lost + (event.fault == "lost"),
                retry_at=event.retry_at or 0,
            )
            return attempts.but(current=None, failed=attempts.failed + 1, retry=retry)
        case e.ToolAsked():  # The call has been counted, and is not counted again.
            return attempts.but(current=None, retry=RetryState(begun=True))
        case _ if isinstance(event, e.Outcome):
            return attempts.but(current=None, retry=RetryState())
        case e.TaskDeclined() if not task.writes_tests:
            return attempts.but(retry=RetryState())
        case _:
            return attempts.but(retry=RetryState()) if is_requeued(task, event) else attempts


def after_model_change(attempts: Attempts) -> Attempts:
    """Another model need not sit out this one's Retry-After."""
    return attempts.but(retry=attempts.retry.but(retry_at=0))
