"""The worker's round that prunes each run once its `retention.bodies` has passed."""

import asyncio
import logging

from activities.context import context
from nightcrew.journal import pruning

_ROUND = 5.0
_AFTER_A_FAILURE = 600.0
_log = logging.getLogger(__name__)


async def keep_pruning() -> None:
    while True:
        try:
            await asyncio.to_thread(_prune_expired)
        except Exception:  # Housekeeping must not end the worker.
            _log.exception("Pruning failed")
            await asyncio.sleep(_AFTER_A_FAILURE)
        await asyncio.sleep(_ROUND)


def _prune_expired() -> None:
    journal = context().journal
    for id in pruning.prune(journal, pruning.expired(journal, journal.now())).runs:
        _log.info("Pruned run %s (retention.bodies)", id)
