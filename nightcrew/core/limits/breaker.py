"""The circuit breaker of one provider endpoint.

closed --enough outages in a row--> open --the wait is over--> one probe
  ^                                  ^                             |
  |                                  +---- it fails: wait longer --+
  +----------------------------------------- it is answered -------+
"""

from typing import Literal

from nightcrew.core.limits.backoff import backoff
from nightcrew.core.settings import Retry
from nightcrew.core.values import Value

Signal = Literal["answered", "outage", "unknown"]
"""What an attempt showed. Any answer, even a refusal, shows that the endpoint is up."""

_PROBE_POLL = 1.0


class Breaker(Value):
    failures: int = 0
    since: float = 0
    """When the first of those failures came."""
    open_until: float | None = None
    openings: int = 0
    probe: str | None = None
    """The attempt that is finding out whether the endpoint is back."""

    @property
    def is_open(self) -> bool:
        return self.open_until is not None

    def wait(self, now: float) -> float:
        """How long before a call may try again. 0 lets one through."""
        if self.open_until is None:
            return 0
        return _PROBE_POLL if self.probe else max(self.open_until - now, 0)

    def admitting(self, attempt: str) -> "Breaker":
        return self.but(probe=attempt) if self.is_open else self

    def after(
        self, attempt: str, admitted: float, signal: Signal, now: float, retry: Retry
    ) -> "Breaker":
        if self.is_open and attempt != self.probe:
            return self  # It was let through before the breaker opened, so it is old news.
        match signal:
            case "unknown":
                return self.but(probe=None)
            case "answered":
                return Breaker() if self.is_open or admitted >= self.since else self
            case "outage":
                failed = self.but(failures=self.failures + 1, since=self.since or now, probe=None)
                # It opens no later than a call runs out of attempts, so an outage shelves nothing.
                enough = min(retry.breaker_failures, retry.attempts)
                if not self.is_open and failed.failures < enough:
                    return failed
                wait = backoff(retry, self.openings + 3)
                return failed.but(open_until=now + wait, openings=self.openings + 1)
