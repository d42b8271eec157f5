"""Giving each unfinished run a workflow again, where anyone can terminate or delete one."""

import asyncio

from temporalio.client import WorkflowExecutionStatus

from activities.runtime.this_worker import this_worker
from nightcrew.service.client import Temporal
from nightcrew.service.embedded.open_server import key_of


async def revive_runs(temporal: Temporal) -> None:
    home, journal = this_worker().home, this_worker().journal
    for run in await asyncio.to_thread(journal.run_ids, 0) if key_of(home) else ():
        state = await temporal.state_of(run)
        elsewhere = state is None and home.shared  # Another server may have it.
        if state != WorkflowExecutionStatus.RUNNING and not elsewhere:
            await temporal.wake(run, journal.id)
