"""Giving each unfinished run a workflow again, where anyone can terminate or delete one."""

import asyncio

from temporalio.client import WorkflowExecutionStatus

from activities.runtime.this_worker import this_worker
from nightcrew.service.client import Temporal
from nightcrew.service.embedded.open_server import key_of

_seen_here: set[str] = set()
"""A run that this server has never had may be at work on another."""


async def revive_runs(temporal: Temporal) -> None:
    home, journal = this_worker().home, this_worker().journal
    for run in await asyncio.to_thread(journal.run_ids, 0) if key_of(home) else ():
        state = await temporal.state_of(run)
        if state:
            _seen_here.add(run)
        if state != WorkflowExecutionStatus.RUNNING and run in _seen_here:
            await temporal.wake(run, journal.id)
