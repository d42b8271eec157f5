"""Letting Temporal know which attempts are alive, and which have died with their worker.

A heartbeat timeout must be long enough to sit out a server's restart, which makes it a slow way
to learn of a crash. So each attempt's task token is kept on disk, and a new worker fails the
tokens of its dead predecessors at once.
"""

import asyncio
import os
import uuid
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from nightcrew.host.files import private_opener, remove_tree, try_lock
from nightcrew.host.home import Home

BEAT = 3.0
"""Each costs the server a write. A stop does not wait for one: it is read from the journal."""


class Liveness(Interceptor):
    def __init__(self, home: Home) -> None:
        self._workers = home.folder("service") / "workers"
        self._tokens = self._workers / uuid.uuid4().hex
        # Locked under another name first, so that no rival takes this worker for a dead one.
        draft = self._tokens.with_suffix(".new")
        self._workers.mkdir(mode=0o700, exist_ok=True)
        draft.mkdir(mode=0o700)
        self._lock = try_lock(draft / "lock")
        draft.rename(self._tokens)

    async def fail_attempts_of_dead_workers(self, client: Client) -> None:
        for folder in self._workers.iterdir():
            with suppress(FileNotFoundError):
                if not folder.suffix and (lock := try_lock(folder / "lock")) is not None:
                    notes = folder.glob("*.attempt")
                    await asyncio.gather(*(_fail(client, note) for note in notes))
                    remove_tree(folder)
                    os.close(lock)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Attempts(next, self._tokens)


async def _fail(client: Client, note: Path) -> None:
    at_once = timedelta(milliseconds=1)  # The restart was pause enough.
    died = ApplicationError("The worker died.", type="WorkerDied", next_retry_delay=at_once)
    with suppress(RPCError, ValueError):  # It ended meanwhile, or its note was never finished.
        token, _, workflow = note.read_text(encoding="utf-8").partition(" ")
        await client.get_async_activity_handle(task_token=bytes.fromhex(token)).fail(died)
        # Or the workflow's next task would first be offered to the dead worker.
        await client.workflow_service.reset_sticky_task_queue(
            ResetStickyTaskQueueRequest(
                namespace=client.namespace, execution=WorkflowExecution(workflow_id=workflow)
            )
        )


class _Attempts(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, tokens: Path) -> None:
        super().__init__(next)
        self._tokens = tokens

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        note, info = self._tokens / f"{uuid.uuid4().hex}.attempt", activity.info()
        # Without it, recovery is only slower.
        with suppress(OSError), open(note, "wb", opener=private_opener) as file:
            file.write(f"{info.task_token.hex()} {info.workflow_id}".encode())
        beating = asyncio.create_task(_beat())
        try:
            return await super().execute_activity(input)
        finally:
            beating.cancel()
            # The result has yet to reach the server.
            asyncio.get_running_loop().call_later(1, note.unlink, True)


async def _beat() -> None:
    while True:
        await asyncio.sleep(BEAT)
        activity.heartbeat()
