"""The timeouts and retries that Temporal applies to activities.

Temporal retries only what could not be journalled: a worker that died, a journal that cannot be
written. It does so without limit, since a limit would turn crashes into failures. A call that
fails is an event instead, and `core.planning.failures` answers it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.exceptions import TimeoutError as TimedOut

from activities.registry import STEPS
from nightcrew.core.planning.plans import ErrandPicture, Step, TaskPicture, host_queue

In = TypeVar("In")
Out = TypeVar("Out")
Errand = Callable[[str], Awaitable[ErrandPicture]]

_UNTIL_IT_IS_RECORDED = RetryPolicy(
    initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=5)
)
_HEARTBEAT = timedelta(seconds=15)  # Long enough for healthy work to sit out a server's restart.
_HOST_WAIT = timedelta(seconds=10)  # Long enough for a worker that was killed to be restarted.
_SLACK = timedelta(minutes=30)  # For git and for copying, beyond a step's own timeouts.


async def take(step: Step) -> TaskPicture:
    """On the host that has the task's workspace or, if that does not come for it, on any."""
    activity, limit = STEPS[step.does], timedelta(seconds=step.seconds)
    if step.host:
        try:
            return await _execute(activity, step, step.label, limit, step.host)
        except ActivityError as error:
            if not isinstance(error.cause, TimedOut):
                raise
    return await _execute(activity, step, step.label, limit)


async def keep_books(
    activity: Callable[[In], Awaitable[Out]], argument: In, summary: str | None = None
) -> Out:
    summary = summary or activity.__name__.replace("_", " ")
    return await _execute(activity, argument, summary, timedelta())


async def run_errand(errand: Errand, run: str, summary: str) -> None:
    """An errand keeps to its own timeouts."""
    if wait := (await _execute(errand, run, summary, timedelta(days=1))).wait:
        await workflow.sleep(wait)


async def _execute(
    activity: Callable[[In], Awaitable[Out]],
    argument: In,
    summary: str,
    limit: timedelta,
    host: str | None = None,
) -> Out:
    return await workflow.execute_activity(
        activity,
        argument,
        summary=summary,
        task_queue=host and host_queue(workflow.info().task_queue, host),
        schedule_to_start_timeout=_HOST_WAIT if host else None,
        start_to_close_timeout=limit + _SLACK,
        heartbeat_timeout=_HEARTBEAT,
        retry_policy=_UNTIL_IT_IS_RECORDED,
    )


def history_is_long(limit: int) -> bool:
    info = workflow.info()
    return info.get_current_history_length() >= limit or info.is_continue_as_new_suggested()


async def until(condition: Callable[[], bool], seconds: float | None) -> None:
    """Wait, durably, for the condition or for the time to pass."""
    try:
        await workflow.wait_condition(condition, timeout=seconds)
    except TimeoutError:
        return
    except asyncio.CancelledError:
        # The SDK may raise a workflow's cancellation in every wait, even in a shielded task.
        if (task := asyncio.current_task()) is None or task.cancelling():
            raise
