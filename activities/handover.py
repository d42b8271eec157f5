"""Waiting for another workflow, or terminating it, which a workflow cannot do by itself."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import (
    ApplicationError,
    ApplicationErrorCategory,
    CancelledError,
    TerminatedError,
)

from nightcrew.core.text import one_line
from nightcrew.core.values import TolerantValue
from nightcrew.service.client import rpc_errors

_ONE_ATTEMPT = 10
"""Seconds. A longer wait could keep the worker's last slot from the step that it waits for, or keep
a worker from retiring. A retry adds nothing to the history."""


class Execution(TolerantValue):
    workflow_id: str
    run_id: str | None = None
    """None for the latest."""


@activity.defn(name="wait_for_child")
async def wait_for_child(child: Execution) -> str | None:
    """Returns once it has closed, with the error if it failed."""
    with _calling_temporal():
        # Temporal has asked it already, except after a reset. Every attempt asks, since the first
        # may have died before it could, and Temporal ignores a request that it has had.
        await _handle(child).cancel()
        if error := await _closed(_handle(child)):
            return one_line(str(error), 500)
    return None


@activity.defn(name="terminate_stray")
async def terminate_stray(stray: Execution) -> None:
    """A request to cancel would not do: it may be stuck, or on a task queue that has no worker."""
    with _calling_temporal():
        await _handle(stray).terminate(reason="Its run needs this workflow id.")


@activity.defn(name="watch_parent")
async def watch_parent(parent: Execution) -> None:
    """Returns at once unless it has continued as new, and then when its last successor closes."""
    with _calling_temporal():
        if (await _handle(parent).describe()).status == WorkflowExecutionStatus.CONTINUED_AS_NEW:
            await _closed(_handle(parent))


def failure_in(error: BaseException | None) -> BaseException | None:
    """The root cause. A workflow that someone terminated or cancelled has not failed."""
    while error and error.__cause__:
        error = error.__cause__
    return None if isinstance(error, TerminatedError | CancelledError) else error


@contextmanager
def _calling_temporal() -> Iterator[None]:
    """A wait often outlives the execution that began it, which the SDK would log as a failure."""
    try:
        with rpc_errors("Temporal does not answer", missing_ok=True):
            yield
    except asyncio.CancelledError:
        if not ((why := activity.cancellation_details()) and why.not_found):
            raise
        raise ApplicationError(
            "Nothing waits for this attempt any more.", category=ApplicationErrorCategory.BENIGN
        ) from None


def _handle(execution: Execution) -> WorkflowHandle[object, object]:
    return activity.client().get_workflow_handle(execution.workflow_id, run_id=execution.run_id)


async def _closed(workflow: WorkflowHandle[object, object]) -> BaseException | None:
    try:
        await asyncio.wait_for(workflow.result(), _ONE_ATTEMPT)
    except WorkflowFailureError as error:
        return failure_in(error)
    except TimeoutError:
        raise ApplicationError(
            f"`{workflow.id}` is still at work.",
            type="StillAtWork",
            next_retry_delay=timedelta(milliseconds=1),
            category=ApplicationErrorCategory.BENIGN,
        ) from None
    return None
