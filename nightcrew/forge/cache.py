"""What a process remembers of forges' answers."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")
_OVERHEAD = 1_000


class Cache(Generic[T]):
    """Holds about `room` bytes, and forgets first what was used least recently."""

    def __init__(self, room: int) -> None:
        self._room, self._used, self._lock = room, 0, threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self._lock:
            if old := self._entries.pop(key, None):
                self._used -= old[1]
            self._entries[key] = (value, size + _OVERHEAD)
            self._used += size + _OVERHEAD
            while self._used > self._room:
                self._used -= self._entries.popitem(last=False)[1][1]
