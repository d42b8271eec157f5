"""The worker's round that wakes each run in the outbox, since its command may have failed to."""

import asyncio
import logging
import time
from dataclasses import dataclass

from activities.runtime.context import context
from nightcrew.core.errors import Unavailable
from nightcrew.host.retry_causes import clear_retry_cause, note_retry_cause
from nightcrew.journal import outbox
from nightcrew.service.client import IdTaken, Temporal
from nightcrew.service.embedded.record import workers_name

_ROUND = 1.0
_AFTER_A_FAILURE = 5.0
_GRACE = 2.0
"""How long a command is given to wake the run itself."""
_BACKOFF = 8
"""Temporal keeps a signal that it has taken, so another is seldom of use."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Try:
    at: float
    wait: float = _GRACE
    failed: bool = False


async def keep_waking(temporal: Temporal) -> None:
    tries: dict[outbox.Wake, _Try] = {}
    while True:
        try:
            owed, first = await asyncio.to_thread(_owed), _Try(time.monotonic() + _GRACE)
            tries = {wake: tries.get(wake, first) for wake in owed}
            for wake in owed:
                if tries[wake].at <= time.monotonic():
                    tries[wake] = await _wake(temporal, wake.run, tries[wake])
        except Exception:  # The journal may be away, which must not end the worker.
            _log.exception("Could not tell which runs are owed a wake")
            await asyncio.sleep(_AFTER_A_FAILURE)
        await asyncio.sleep(_ROUND)


async def _wake(temporal: Temporal, run: str, last: _Try) -> _Try:
    try:
        await temporal.wake(run, context().journal.id)
    except IdTaken as error:  # Its command failed for good. It must not start unasked, later.
        _log.warning("%s", error)
        await asyncio.to_thread(_give_up, run)
    except Unavailable as error:
        note_retry_cause(context().home, run, str(error))
        if not last.failed:
            _log.warning("%s It will be tried again.", error)
        return _Try(time.monotonic() + _AFTER_A_FAILURE, last.wait, failed=True)
    if last.failed:
        clear_retry_cause(context().home, run)
    return _Try(time.monotonic() + last.wait * _BACKOFF, last.wait * _BACKOFF)


def _owed() -> list[outbox.Wake]:
    workers = workers_name(context().home, embedded=context().embedded)
    return context().journal.ask(lambda connection: outbox.owed(connection, workers))


def _give_up(run: str) -> None:
    with context().journal.write() as tx:
        outbox.clear(tx.connection, run)
