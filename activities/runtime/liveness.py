"""Letting Temporal know which attempts are alive, and which have died with their worker.

A heartbeat timeout must be long enough to sit out a server's restart, which makes it a slow way
to learn of a crash. So each attempt's task token is kept on disk, and a new worker fails the
tokens of dead workers at once.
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
from temporalio.worker import ExecuteActivityInput

from activities.runtime.middleware import Proceed
from nightcrew.host.files import private_opener, remove_tree, try_lock
from nightcrew.host.home import Home

HEARTBEAT = 3.0
"""Each costs the server a write. `stop` does not wait for one, since steps poll the journal."""


class Liveness:
    def __init__(self, home: Home) -> None:
        self._workers = home.folder("service") / "workers"
        self._tokens = self._workers / uuid.uuid4().hex
        # Locked under another name first, so that no other worker takes this one for a dead one.
        draft = self._tokens.with_suffix(".new")
        self._workers.mkdir(mode=0o700, exist_ok=True)
        draft.mkdir(mode=0o700)
        self._lock = try_lock(draft / "lock")
        draft.rename(self._tokens)

    async def fail_attempts_of_dead_workers(self, client: Client) -> None:
        for folder in self._workers.iterdir():
            with suppress(FileNotFoundError, NotADirectoryError):  # Such as `.DS_Store`.
                if not folder.suffix and (lock := try_lock(folder / "lock")) is not None:
                    files = folder.glob("*.attempt")
                    await asyncio.gather(*(_fail(client, file) for file in files))
                    remove_tree(folder)
                    os.close(lock)

    async def around_activity(self, input: ExecuteActivityInput, proceed: Proceed) -> Any:
        path, info = self._tokens / f"{uuid.uuid4().hex}.attempt", activity.info()
        # If this cannot be written, recovery is only slower.
        with suppress(OSError), open(path, "wb", opener=private_opener) as file:
            file.write(f"{info.task_token.hex()} {info.workflow_id}".encode())
        heartbeats = asyncio.create_task(_send_heartbeats())
        try:
            return await proceed()
        finally:
            heartbeats.cancel()
            # The result has yet to reach the server.
            asyncio.get_running_loop().call_later(1, path.unlink, True)


async def _fail(client: Client, file: Path) -> None:
    at_once = timedelta(milliseconds=1)  # The restart was pause enough.
    died = ApplicationError("The worker died.", type="WorkerDied", next_retry_delay=at_once)
    with suppress(RPCError, ValueError):  # It ended meanwhile, or its file was never finished.
        token, _, workflow = file.read_text(encoding="utf-8").partition(" ")
        await client.get_async_activity_handle(task_token=bytes.fromhex(token)).fail(died)
        # Or the workflow's next task would first be offered to the dead worker.
        await client.workflow_service.reset_sticky_task_queue(
            ResetStickyTaskQueueRequest(
                namespace=client.namespace, execution=WorkflowExecution(workflow_id=workflow)
            )
        )


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT)
        activity.heartbeat()
