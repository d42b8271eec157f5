"""Rate limits on one provider endpoint.

A call counts from its admission until a minute after it ends. It reached the provider somewhere
in between, so the limits hold for any minute on the provider's clock too.
"""

from dataclasses import dataclass
from typing import Literal

from nightcrew.core.settings import Limits

WINDOW = 60.0
POLL = 1.0
"""How soon to look again when room comes with another call's end, not at a known time."""


@dataclass(frozen=True)
class Traffic:
    in_flight: int
    requests: int
    tokens: int
    """Calls in flight count at their worst case."""
    oldest_end: float | None


@dataclass(frozen=True)
class Hold:
    cause: Literal["budget", "in_flight", "rate", "breaker", "usage_limit"]
    detail: str
    seconds: float
    until: float | None = None
    """When it ends, if that is known and far enough off to tell people."""


def hold_for_rates(traffic: Traffic, limits: Limits, tokens: int, now: float) -> Hold | None:
    if traffic.in_flight >= limits.in_flight:
        return Hold("in_flight", "Waiting for a call to end (limits.in_flight).", POLL)
    frees = POLL if traffic.oldest_end is None else max(traffic.oldest_end + WINDOW - now, 0.01)
    if traffic.requests >= limits.requests_per_minute:
        return Hold("rate", "Waiting for the rate limit (limits.requests_per_minute).", frees)
    # A worst case above the limit would never fit, so such a call goes when it is alone.
    if traffic.requests and traffic.tokens + tokens > limits.tokens_per_minute:
        seconds = min(frees, POLL) if traffic.in_flight else frees
        return Hold("rate", "Waiting for the rate limit (limits.tokens_per_minute).", seconds)
    return None
