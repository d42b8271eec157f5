"""The worker's round that keeps the machine awake while a run works, or waits on a timer."""

import asyncio
import logging

from activities.runtime.context import context
from nightcrew.core.planning.plans import is_idle
from nightcrew.host.keep_awake import Inhibitor, inhibitor_command

_ROUND = 1.0
_AFTER_A_FAILURE = 60.0
_stirred: set[str] = set()
_log = logging.getLogger(__name__)


def note_activity(run: str) -> None:
    """Watch this run until it rests, so that parked ones are not read in every round."""
    _stirred.add(run)


async def keep_awake() -> None:
    command = inhibitor_command()
    inhibitor = Inhibitor(command)
    watched: set[str] | None = None
    while True:
        news = set(_stirred)
        _stirred.difference_update(news)
        try:
            if command:
                watched = await asyncio.to_thread(_at_work, watched, news)
                await asyncio.to_thread(inhibitor.set, bool(watched))
        except Exception:  # The journal may be away, which must not end the worker.
            _log.exception("Could not tell whether a run is at work")
            watched = None
            await asyncio.sleep(_AFTER_A_FAILURE)
        await asyncio.sleep(_ROUND)


def _at_work(watched: set[str] | None, news: set[str]) -> set[str]:
    journal = context().journal
    ids = journal.run_ids(finished=0) if watched is None else watched | news
    return {id for id in ids if not is_idle(journal.run(id))}
