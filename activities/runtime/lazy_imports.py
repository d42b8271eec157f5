"""Telling the supervisor what this worker has imported on first use, such as a provider."""

import asyncio
import sys

from activities.runtime.this_worker import this_worker
from nightcrew.service.embedded.control import ask
from nightcrew.service.embedded.record import Question


class ImportReporter:
    def __init__(self) -> None:
        self._reported = 0

    async def report(self) -> None:
        """Only our own modules are named. They bring their libraries with them."""
        if (count := len(sys.modules)) != self._reported:
            ours = frozenset(name for name in sys.modules.copy() if name.startswith("activities."))
            if await asyncio.to_thread(ask, this_worker().home, Question(imported=ours)):
                self._reported = count
