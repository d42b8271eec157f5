"""The worker's round that prunes each run once its `retention.bodies` has passed."""

import asyncio
import logging

from activities.runtime.context import context
from nightcrew.journal import pruning
from nightcrew.service.retention import Pruner

_ROUND = 5.0
_AFTER_A_FAILURE = 600.0
_AFTER_A_REFUSAL = 6 * 3600.0
_log = logging.getLogger(__name__)


async def keep_pruning() -> None:
    resting: dict[str, float] = {}
    while True:
        try:
            await asyncio.to_thread(_prune_expired, resting)
        except Exception:  # Housekeeping must not end the worker.
            _log.exception("Pruning failed")
            await asyncio.sleep(_AFTER_A_FAILURE)
        await asyncio.sleep(_ROUND)


def _prune_expired(resting: dict[str, float]) -> None:
    """`resting` says when to try again with each run that had to be kept."""
    journal, now = context().journal, context().journal.now()
    due = [id for id in pruning.expired(journal, now) if resting.get(id, 0) <= now]
    pruner = Pruner(context().home, journal, context().variables)
    for id in pruner.prune(due).runs:
        _log.info("Pruned run %s (retention.bodies)", id)
    for id, reason in pruner.kept.items():
        _log.warning("Run %s is not pruned. %s", id, reason)
        resting[id] = now + _AFTER_A_REFUSAL
