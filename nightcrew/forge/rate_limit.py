"""What this process knows of one token's limits. A forge may ban a client that ignores them."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2

BETWEEN_WRITES = 1.0
_FIRST_BACKOFF = 60.0
_LONGEST_BACKOFF = 3600.0


@dataclass
class RateLimit:
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Held until a request is answered, so that a refusal is known before the next is sent."""
    writing: threading.Lock = field(default_factory=threading.Lock)
    """Taken before `lock`. A write waits for its turn under this one, so that reads go on."""
    blocked_until: float = 0
    refusals: int = 0
    last_write: float = float("-inf")

    def until_next_write(self) -> float:
        return max(self.last_write + BETWEEN_WRITES - time.monotonic(), 0)

    def update(self, response: httpx2.Response, names: tuple[str, str]) -> bool:
        """Returns whether the request was refused because of a rate limit."""
        headers, now = response.headers, time.time()
        remaining, reset = names
        spent = headers.get(remaining) == "0"
        hinted = spent or "retry-after" in headers
        limited = response.status_code == 429 or (
            response.status_code == 403 and (hinted or "rate limit" in response.text.lower())
        )
        waits: list[float] = []
        with suppress(KeyError, ValueError):
            waits += [int(headers["retry-after"])] if limited else []
        with suppress(KeyError, ValueError):
            waits += [int(headers[reset]) - now] if spent else []
        if limited:
            backoff = min(_FIRST_BACKOFF * 2 ** min(self.refusals, 10), _LONGEST_BACKOFF)
            waits = [1, *(waits or [backoff])]
        self.blocked_until = now + max(waits, default=0)
        self.refusals = self.refusals + 1 if limited else 0
        return limited
