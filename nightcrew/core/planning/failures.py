"""The designed answer to each way in which an attempt can fail."""

from nightcrew.core.approvals.kinds.provider import ask_about_provider
from nightcrew.core.limits.backoff import backoff
from nightcrew.core.limits.spend import Spend
from nightcrew.core.state.events import Event, Fault, StepFailed, TaskShelved
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, count, encodable
from nightcrew.core.values import BlobId, Value

_LONGEST_RETRY_AFTER = 24 * 3600
_RATE_LIMITS_IN_A_ROW = 100  # Eight hours or more, at the default waits.
PROBES_IN_A_ROW = 60  # Over four hours, likewise.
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
    in_a_row = task.attempts.retry.failures + 1
    wait = backoff(retry, in_a_row) * (1 + luck / 2)
    if failure.retry_after is not None:
        wait = max(wait, min(failure.retry_after, _LONGEST_RETRY_AFTER) + luck)
    failed = StepFailed(task=task.id, fault=failure.fault, error=error, spend=failure.spend)

    def shelve(reason: str) -> tuple[StepFailed, list[Event]]:
        return failed, [TaskShelved(task=task.id, reason=reason, output=failure.output)]

    match failure.fault:
        case "cut" | "usage_limit":  # The wait for a reset is shared, so admission sees to it.
            return failed, []
        case "lost":
            if task.attempts.retry.lost + 1 < retry.crashes:
                return failed, []
            return shelve(f"The worker died {retry.crashes} times in one step (retry.crashes).")
        case "permanent":
            return shelve(error)
        case "refused":
            intent = task.attempts.current
            tried = {*task.conversation.refused_by, int(bool(intent and intent.fallback))}
            if len(tried) < len(run.pins.models_of(task.role)):
                return failed, []
            return shelve(f"The {task.role}'s model refused to answer. {error}")
        case "account":
            return failed, ask_about_provider(run, task, error)
        case "rate_limit":
            # No task is at fault, so none is shelved. But a limit that never lifts needs a person.
            if in_a_row % _RATE_LIMITS_IN_A_ROW == 0:
                still = f"Still rate limited after {in_a_row} attempts. {error}"
                return failed.but(retry_at=now + wait), ask_about_provider(run, task, still)
            return failed.but(retry_at=now + wait), []
        case "overflow":
            if task.conversation.reply is None:  # There is nothing yet that a summary could drop.
                return shelve(
                    f"The brief and the system prompt alone overflow the {task.role}'s context "
                    "window, with the diff if there is one. Shorten the brief, or mend "
                    f"model.context_window or limits.context_tokens. {error}"
                )
            if task.conversation.overflows < _HALVINGS:
                return failed, []
            return shelve(f"Even a short summary overflows the context window: {error}")
        case "outage" if breaker_open:
            # The breaker sets the pace now, and the fault is not this task's. Unless it is: one
            # request that always crashes the server looks like an outage while it is alone.
            if in_a_row >= PROBES_IN_A_ROW:
                return shelve(f"The provider failed {in_a_row} times in one step. Last: {error}")
            return failed.but(retry_at=now + wait if failure.retry_after else now), []
        case "outage" | "error":
            if task.usage.retries >= retry.per_task:
                return shelve(f"The task's retries are spent (retry.per_task). Last: {error}")
            if task.attempts.retry.counted + 1 >= retry.attempts:
                attempts = count(retry.attempts, "attempt")
                return shelve(f"A step failed in {attempts} (retry.attempts). Last: {error}")
            return failed.but(counted=True, retry_at=now + wait), []
