"""Waking each run in the outbox, since the command that changed it may have failed to."""

import asyncio
import logging
import time
from dataclasses import dataclass

from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import Unavailable
from nightcrew.host.retry_causes import clear_retry_cause, note_retry_cause
from nightcrew.journal import outbox
from nightcrew.service.client import IdTaken, Temporal
from nightcrew.service.embedded.record import workers_name

_AFTER_A_FAILURE = 5.0
_GRACE = 2.0
"""How long a command is given to wake the run itself."""
_BACKOFF = 8
"""Temporal keeps a signal that it has accepted, so another is seldom needed."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Retry:
    at: float
    wait: float = _GRACE
    failed: bool = False


class OutboxReader:
    def __init__(self, temporal: Temporal) -> None:
        self._temporal = temporal
        self._retries: dict[outbox.Wake, _Retry] = {}

    async def wake_runs(self) -> None:
        pending, first = await asyncio.to_thread(_pending), _Retry(time.monotonic() + _GRACE)
        self._retries = {wake: self._retries.get(wake, first) for wake in pending}
        for wake, retry in self._retries.items():
            if retry.at <= time.monotonic():
                self._retries[wake] = await self._wake(wake.run, retry)

    async def _wake(self, run: str, last: _Retry) -> _Retry:
        try:
            await self._temporal.wake(run, this_worker().journal.id)
        except IdTaken as error:  # Its command reported failure, so the run must not start later.
            _log.warning("%s", error)
            await asyncio.to_thread(_give_up, run)
        except Unavailable as error:
            note_retry_cause(this_worker().home, run, str(error))
            if not last.failed:
                _log.warning("%s It will be tried again.", error)
            return _Retry(time.monotonic() + _AFTER_A_FAILURE, last.wait, failed=True)
        if last.failed:
            clear_retry_cause(this_worker().home, run)
        return _Retry(time.monotonic() + last.wait * _BACKOFF, last.wait * _BACKOFF)


def _pending() -> list[outbox.Wake]:
    workers = workers_name(this_worker().home, embedded=this_worker().embedded)
    return this_worker().journal.ask(lambda connection: outbox.pending(connection, workers))


def _give_up(run: str) -> None:
    with this_worker().journal.write() as tx:
        outbox.clear(tx.connection, run)
