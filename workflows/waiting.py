"""Durable waits, and when a history has grown too long to go on."""

import asyncio
from collections.abc import Callable

from temporalio import workflow


async def wait_until(condition: Callable[[], bool], seconds: float | None = None) -> None:
    """Return when the condition holds or the time has passed, whichever is first."""
    try:
        await workflow.wait_condition(condition, timeout=seconds)
    except TimeoutError:
        return
    except asyncio.CancelledError:
        # The SDK may raise a workflow's cancellation in every wait, even in a shielded task.
        if (task := asyncio.current_task()) is None or task.cancelling():
            raise


def history_is_long(limit: int) -> bool:
    info = workflow.info()
    return info.get_current_history_length() >= limit or info.is_continue_as_new_suggested()
