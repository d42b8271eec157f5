"""The timeouts and retries that Temporal applies to activities.

Temporal retries only what could not be journalled: a worker that died, a journal that cannot be
written. It does so without limit, since a limit would turn crashes into failures. A call that
fails is an event instead, and `core.failures` answers it with a wait, a request or the shelf.
"""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy

from activities.registry import STEPS
from nightcrew.core.steps import ErrandPicture, Step, TaskPicture

In = TypeVar("In")
Out = TypeVar("Out")
Errand = Callable[[str], Awaitable[ErrandPicture]]

_UNTIL_IT_IS_RECORDED = RetryPolicy(
    initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=5)
)
_HEARTBEAT = timedelta(seconds=15)  # Long enough for healthy work to sit out a server's restart.
_SLACK = timedelta(minutes=30)  # For git and for copying, beyond a step's own timeouts.


async def take(step: Step) -> TaskPicture:
    return await _execute(STEPS[step.does], step, step.label, timedelta(seconds=step.seconds))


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
    activity: Callable[[In], Awaitable[Out]], argument: In, summary: str, limit: timedelta
) -> Out:
    return await workflow.execute_activity(
        activity,
        argument,
        summary=summary,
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
