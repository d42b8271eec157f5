"""The designed answer to each way in which an attempt can fail."""

from nightcrew.core.breaker import backoff
from nightcrew.core.events import Event, Fault, StepFailed, TaskShelved
from nightcrew.core.requests import ask_about_provider
from nightcrew.core.spend import Spend
from nightcrew.core.state import Run, Task
from nightcrew.core.text import clip, count, encodable
from nightcrew.core.values import BlobId, Value

_LONGEST_RETRY_AFTER = 24 * 3600
_HALVINGS = 6  # Each overflow halves what the next summary is made from.


class Failure(Value):
    fault: Fault
    error: str
    spend: Spend = Spend()
    retry_after: float | None = None
    output: BlobId | None = None


def answer_failure(
    run: Run, task: Task, failure: Failure, *, breaker_open: bool, now: float, luck: float
) -> tuple[StepFailed, list[Event]]:
    """The failure's record, and what follows from it. `luck` is random, from 0 to 1."""
    retry, error = run.settings.retry, clip(encodable(failure.error), 1_500)
    wait = backoff(retry, task.tries.failures + 1) * (1 + luck / 2)
    if failure.retry_after is not None:
        wait = max(wait, min(failure.retry_after, _LONGEST_RETRY_AFTER) + luck)
    failed = StepFailed(task=task.id, fault=failure.fault, error=error, spend=failure.spend)

    def shelve(reason: str) -> tuple[StepFailed, list[Event]]:
        return failed, [TaskShelved(task=task.id, reason=reason, output=failure.output)]

    match failure.fault:
        case "cut":
            return failed, []
        case "lost":
            if task.tries.lost + 1 < retry.crashes:
                return failed, []
            return shelve(f"The worker died {retry.crashes} times in one step (retry.crashes).")
        case "permanent":
            return shelve(error)
        case "account":
            return failed, ask_about_provider(run, task, error)
        case "rate_limit":
            return failed.but(retry_at=now + wait), []
        case "overflow":
            if task.conversation.overflows < _HALVINGS:
                return failed, []
            return shelve(f"Even a short summary overflows the context window: {error}")
        case "outage" | "error":
            if task.shift.retries >= retry.per_task:
                return shelve(f"The task's retries are spent (retry.per_task). Last: {error}")
            if breaker_open:  # The breaker sets the pace now, and the fault is not this call's.
                return failed.but(retry_at=now + wait if failure.retry_after else now), []
            if task.tries.counted + 1 >= retry.attempts:
                attempts = count(retry.attempts, "attempt")
                return shelve(f"A step failed in {attempts} (retry.attempts). Last: {error}")
            return failed.but(counted=True, retry_at=now + wait), []
