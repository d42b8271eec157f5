"""Letting Temporal know which attempts are alive, and which have died with their worker.

A heartbeat timeout must be long enough to sit out a server's restart, which makes it a slow way
to learn of a crash. So each attempt's task token is kept on disk, and a new worker fails the
tokens of its dead predecessors at once.
"""

import asyncio
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from nightcrew.host.files import private_opener, remove_tree, try_lock
from nightcrew.host.home import Home

BEAT = 1.0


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
                    await asyncio.gather(*(_fail(client, t) for t in folder.glob("*.token")))
                    remove_tree(folder)
                    os.close(lock)

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Attempts(next, self._tokens)


async def _fail(client: Client, token: Path) -> None:
    died = ApplicationError("The worker died.", type="WorkerDied")
    with suppress(RPCError):  # It ended or timed out meanwhile.
        await client.get_async_activity_handle(task_token=token.read_bytes()).fail(died)


class _Attempts(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, tokens: Path) -> None:
        super().__init__(next)
        self._tokens = tokens

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        token = self._tokens / f"{uuid.uuid4().hex}.token"
        # Without it, recovery is only slower.
        with suppress(OSError), open(token, "wb", opener=private_opener) as file:
            file.write(activity.info().task_token)
        beating = asyncio.create_task(_beat())
        try:
            return await super().execute_activity(input)
        finally:
            beating.cancel()
            # The result has yet to reach the server.
            asyncio.get_running_loop().call_later(BEAT, token.unlink, True)


async def _beat() -> None:
    while True:
        await asyncio.sleep(BEAT)
        activity.heartbeat()
