"""Leaving on SIGTERM, so that another worker carries on at once.

The worker stops polling and gives its steps a moment to end. The rest are cut, which the journal
records without counting it against the task, and Temporal hands them on. Only an effect is waited
for, since one that is cut off may need a person to say whether it happened.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from activities.effects import perform_effect
from activities.runtime.context import context
from nightcrew.core.planning.plans import Step, TaskPlan, plan_for
from nightcrew.journal.task_hosts import unplace

GRACE = timedelta(seconds=2)
_LONGEST = 6.0  # Seconds to wait for a step that will not stop, or a server that is away.
_LAST_WORD = timedelta(seconds=2)
_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_log = logging.getLogger(__name__)


class GracefulShutdown(Interceptor):
    def __init__(self) -> None:
        self._told = asyncio.Event()
        self.attempts: set[bytes] = set()
        self.effects: set[bytes] = set()

    @property
    def leaving(self) -> bool:
        return self._told.is_set()

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Attempts(next, self)

    async def run(self, client: Client, chores: Iterable[Awaitable[object]]) -> None:
        """Until a signal comes or a chore fails. A worker's `run` shuts down when cancelled."""
        loop = asyncio.get_running_loop()
        for number in _SIGNALS:
            loop.add_signal_handler(number, self._told.set)
        tasks = [asyncio.ensure_future(chore) for chore in chores]
        for ended in asyncio.as_completed([*tasks, self._told.wait()]):
            await ended
            if self.leaving:
                break
        for number in _SIGNALS:  # A second one ends the process, which is always safe.
            signal.signal(number, signal.SIG_DFL)
        _log.info("Leaving. Activities under way: %d", len(self.attempts))
        await self._wind_down(tasks)
        await asyncio.gather(*(_give_back(client, token) for token in self.attempts))
        _log.info("Left")

    async def _wind_down(self, tasks: list[asyncio.Task[object]]) -> None:
        for task in tasks:
            task.cancel()
        if self.effects:
            _log.warning("Waiting for an effect to end. A second signal cuts it off.")
        deadline = time.monotonic() + _LONGEST
        while (await asyncio.wait(tasks, timeout=0.1))[1] and time.monotonic() < deadline:
            if self.effects:
                deadline = time.monotonic() + _LONGEST


def _left() -> ApplicationError:
    return ApplicationError(
        "The worker was told to leave.",
        type="WorkerLeft",
        next_retry_delay=timedelta(seconds=0.1),
        category=ApplicationErrorCategory.BENIGN,
    )


async def _give_back(client: Client, token: bytes) -> None:
    handle = client.get_async_activity_handle(task_token=token)
    with suppress(RPCError):  # Then its heartbeat times out.
        await handle.fail(_left(), rpc_timeout=_LAST_WORD)


class _Attempts(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, shutdown: GracefulShutdown) -> None:
        super().__init__(next)
        self._handover = shutdown

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        token, shutdown = activity.info().task_token, self._handover
        shutdown.attempts.add(token)
        try:
            if input.fn is perform_effect:
                shutdown.effects.add(token)
                return await _to_its_end(super().execute_activity(input))
            if context().host and input.args and isinstance(step := input.args[0], Step):
                return await self._on_this_host(step, super().execute_activity(input))
            return await super().execute_activity(input)
        except asyncio.CancelledError:
            if activity.is_worker_shutdown():
                raise _left() from None
            raise
        finally:
            shutdown.attempts.discard(token)
            shutdown.effects.discard(token)

    async def _on_this_host(self, step: Step, work: Awaitable[TaskPlan]) -> TaskPlan:
        """A retry, or the next step, would wait on the queue of a host that has left."""
        try:
            plan = await work
        except asyncio.CancelledError:
            if not activity.is_worker_shutdown():
                raise
            return await asyncio.to_thread(_leave_to_any_host, step)
        if self._handover.leaving:
            await asyncio.to_thread(_leave_to_any_host, step)
            return plan.on(None)
        return plan


def _leave_to_any_host(step: Step) -> TaskPlan:
    with context().journal.write() as tx:
        unplace(tx.connection, step.run, step.task, str(context().host))
        run = tx.run(step.run)
        return plan_for(run, run.tasks[step.task], tx.now)


async def _to_its_end(effect: Awaitable[object]) -> object:
    work = asyncio.ensure_future(effect)
    while True:
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            if work.done() or not activity.is_worker_shutdown():
                work.cancel()
                raise
