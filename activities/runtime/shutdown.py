"""Stopping a worker, so that another carries on at once.

On SIGTERM the worker stops polling and gives its steps a moment to end. The rest are cancelled,
which does not count against their tasks, and Temporal retries them elsewhere. Only an effect is
waited for, since one that is interrupted may need a person to say whether it happened.

On `RETIRE`, which an upgrade sends, the worker stops polling and lets every step finish.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import ExecuteActivityInput, Worker

from activities.effects import perform_effect
from activities.runtime.middleware import Proceed
from activities.runtime.this_worker import this_worker
from nightcrew.core.planning.plans import Step, TaskPlan, plan_for
from nightcrew.journal.task_hosts import unplace
from nightcrew.service.embedded.upgrade import RETIRE

GRACE = timedelta(seconds=2)
_LONGEST_WAIT = 6.0  # Seconds, for a step that will not stop or a server that is down.
_RPC_TIMEOUT = timedelta(seconds=2)
_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_log = logging.getLogger(__name__)


class GracefulShutdown:
    def __init__(self) -> None:
        self._stopping, self._retiring = asyncio.Event(), asyncio.Event()
        self._running: dict[bytes, bool] = {}
        """The task token of each running activity, and whether that is an effect."""

    def has_begun(self) -> bool:
        return self._stopping.is_set() or self._retiring.is_set()

    async def run(self, workers: Sequence[Worker], loops: Iterable[Awaitable[object]]) -> None:
        """Run all of these until a signal comes or one of them fails."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(RETIRE, self._retiring.set)
        for number in _SIGNALS:
            loop.add_signal_handler(number, self._stopping.set)
        jobs = [*(worker.run() for worker in workers), self._retire(workers), *loops]
        tasks = [asyncio.ensure_future(job) for job in jobs]
        for ended in asyncio.as_completed([*tasks, self._stopping.wait()]):
            await ended
            if self._stopping.is_set():
                break
        for number in _SIGNALS:  # A second one ends the process, which is always safe.
            signal.signal(number, signal.SIG_DFL)
        _log.info("Shutting down. Activities under way: %d", len(self._running))
        await self._cancel(tasks)
        await asyncio.gather(*(_give_back(workers[0].client, token) for token in self._running))
        _log.info("Shut down")

    async def _retire(self, workers: Sequence[Worker]) -> None:
        await self._retiring.wait()
        _log.info("Retiring: this worker exits once its steps have ended")
        await asyncio.gather(*(worker.shutdown() for worker in workers))
        self._stopping.set()

    async def _cancel(self, tasks: list[asyncio.Task[object]]) -> None:
        """A Temporal worker shuts down when its `run` is cancelled."""
        for task in tasks:
            task.cancel()
        if any(self._running.values()):
            _log.warning("Waiting for an effect to end. A second signal interrupts it.")
        deadline = time.monotonic() + _LONGEST_WAIT
        while (await asyncio.wait(tasks, timeout=0.1))[1] and time.monotonic() < deadline:
            if any(self._running.values()):
                deadline = time.monotonic() + _LONGEST_WAIT

    async def around_activity(self, input: ExecuteActivityInput, proceed: Proceed) -> Any:
        token, is_effect = activity.info().task_token, input.fn is perform_effect
        step = input.args[0] if this_worker().host and isinstance(input.args[0], Step) else None
        self._running[token] = is_effect
        try:
            result = await self._finish_or_cancel(asyncio.ensure_future(proceed()), is_effect)
            if step and self._stopping.is_set():
                await asyncio.to_thread(_release_task, step)
                return result.on(None)
            return result
        except asyncio.CancelledError:
            if not activity.is_worker_shutdown():
                raise
            if step:
                return await asyncio.to_thread(_release_task, step)
            raise _shutdown_error() from None
        finally:
            del self._running[token]

    async def _finish_or_cancel(self, working: asyncio.Future[Any], is_effect: bool) -> Any:
        """The SDK cancels every activity at a shutdown. This lets some of them finish."""
        while not working.done():
            try:
                await asyncio.wait([working])
            except asyncio.CancelledError:
                why = activity.cancellation_details()
                retiring = self._retiring.is_set() and why and why.worker_shutdown
                if not (retiring or (is_effect and activity.is_worker_shutdown())):
                    working.cancel()
        return working.result()


def _shutdown_error() -> ApplicationError:
    return ApplicationError(
        "The worker is shutting down.",
        type="WorkerLeft",
        next_retry_delay=timedelta(seconds=0.1),
        category=ApplicationErrorCategory.BENIGN,
    )


async def _give_back(client: Client, token: bytes) -> None:
    handle = client.get_async_activity_handle(task_token=token)
    with suppress(RPCError):  # Then its heartbeat times out.
        await handle.fail(_shutdown_error(), rpc_timeout=_RPC_TIMEOUT)


def _release_task(step: Step) -> TaskPlan:
    """Otherwise a retry, or the next step, would wait on this host's own task queue."""
    with this_worker().journal.write() as tx:
        unplace(tx.connection, step.run, step.task, str(this_worker().host))
        run = tx.run(step.run)
        return plan_for(run, run.tasks[step.task], tx.now)
