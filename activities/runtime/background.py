"""The loops that a worker runs beside its activities."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from activities.runtime.cleanup import clear_workspaces, prune_expired, trim_files
from activities.runtime.keep_awake import KeepAwake
from activities.runtime.lazy_imports import ImportReporter
from activities.runtime.outbox import OutboxReader
from activities.runtime.revival import revive_runs
from activities.runtime.this_worker import this_worker
from activities.schedules.scheduler import maintain_schedules
from nightcrew.host.keep_awake import inhibitor_command
from nightcrew.service.client import Temporal

_log = logging.getLogger(__name__)


def background_loops(temporal: Temporal) -> Iterator[Awaitable[None]]:
    if command := inhibitor_command():
        yield _repeat("Keeping the machine awake", KeepAwake(command).update, every=1, backoff=60)
    yield _repeat("Reading the outbox", OutboxReader(temporal).wake_runs, every=1, backoff=5)
    yield _repeat("Pruning", partial(asyncio.to_thread, prune_expired), every=5, backoff=600)
    yield _repeat("Trimming", partial(asyncio.to_thread, trim_files), every=30, backoff=600)
    yield _repeat("Maintaining schedules", partial(maintain_schedules, temporal.client), every=60)
    if this_worker().embedded:
        yield _repeat("Reviving runs", partial(revive_runs, temporal), every=5, backoff=10)
        yield _repeat("Reporting imports", ImportReporter().report, every=1)
    if this_worker().host:
        yield _repeat("Clearing workspaces", partial(asyncio.to_thread, clear_workspaces), every=5)


async def _repeat(
    name: str, job: Callable[[], Awaitable[None]], every: float, backoff: float = 0
) -> None:
    """A failure, such as a journal that is out of reach, must not end the worker."""
    while True:
        try:
            await job()
        except Exception:
            _log.exception("%s failed", name)
            await asyncio.sleep(backoff)
        await asyncio.sleep(every)
