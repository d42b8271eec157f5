"""A clock that stands still while the machine sleeps or this process is frozen."""

import threading
import time
from functools import cache

_TICK = 1.0
_LONGEST_TICK = 2 * _TICK


class _Clock:
    def __init__(self) -> None:
        self._last = (time.monotonic(), 0.0)
        threading.Thread(target=self._tick, name="awake", daemon=True).start()

    def read(self) -> float:
        at, total = self._last
        return total + min(time.monotonic() - at, _LONGEST_TICK)

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            self._last = (time.monotonic(), self.read())


_clock = cache(_Clock)


def awake() -> float:
    """Seconds that this process has been running, from some fixed start."""
    return _clock().read()
