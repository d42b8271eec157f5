"""Keeping the machine awake while a run works, or waits on a timer."""

import asyncio

from activities.runtime.this_worker import this_worker
from nightcrew.core.planning.plans import is_idle
from nightcrew.host.keep_awake import Inhibitor

_changed: set[str] = set()


def note_activity(run: str) -> None:
    """Watch this run until it is idle. Parked runs then need not be read every second."""
    _changed.add(run)


class KeepAwake:
    def __init__(self, command: list[str]) -> None:
        self._inhibitor = Inhibitor(command)
        self._active: set[str] | None = None
        """None at the start and after a failure, when every unfinished run must be read."""

    async def update(self) -> None:
        changed = set(_changed)
        _changed.difference_update(changed)
        known, self._active = self._active, None
        self._active = await asyncio.to_thread(_active_runs, known, changed)
        await asyncio.to_thread(self._inhibitor.set, bool(self._active))


def _active_runs(known: set[str] | None, changed: set[str]) -> set[str]:
    journal = this_worker().journal
    ids = journal.run_ids(finished=0) if known is None else known | changed
    return {id for id in ids if not is_idle(journal.run(id))}
