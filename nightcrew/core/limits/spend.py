"""What work costs."""

from itertools import pairwise
from typing import Literal, NamedTuple

from nightcrew.core.durations import format_duration
from nightcrew.core.text import count
from nightcrew.core.values import Value

Measure = Literal["usd", "tokens", "turns", "tool_calls", "time"]
MEASURES: tuple[Measure, ...] = ("usd", "tokens", "turns", "tool_calls", "time")
ROUNDING = 1e-9
"""A sum of floats may pass a limit by this much and still be within it."""


class Spend(Value):
    input_tokens: int = 0
    """Cached or not: the two counts below are part of it."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0
    unpriced: bool = False
    """Some of the tokens have no known price, so `usd` is only a part of the cost."""
    equivalent_usd: float = 0
    """What the calls on a subscription would have cost at API prices. No budget counts it."""
    turns: int = 0
    tool_calls: int = 0
    time: float = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def of(self, measure: Measure) -> float:
        amount: float = getattr(self, measure)
        return amount

    def __add__(self, other: "Spend") -> "Spend":
        totals = {name: amount + other.__dict__[name] for name, amount in self.__dict__.items()}
        return self.but(**totals | {"unpriced": self.unpriced or other.unpriced})


def format_usd(usd: float) -> str:
    return f"${usd:,.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def format_cost(usd: float | None, equivalent_usd: float = 0) -> str:
    paid = "price unknown" if usd is None else format_usd(usd)
    if not equivalent_usd:
        return paid
    equivalent = f"{format_usd(equivalent_usd)} API equivalent"
    return equivalent if usd == 0 else f"{paid} + {equivalent}"


def format_amount(measure: Measure, amount: float) -> str:
    match measure:
        case "usd":
            return format_usd(amount)
        case "time":
            return f"{format_duration(amount)} of work"
        case "tokens" | "turns" | "tool_calls":
            return count(int(amount), measure.removesuffix("s").replace("_", " "))


class Span(NamedTuple):
    start: float
    end: float
    idle: float = 0
    """The gaps within it, where it stands for several stretches of work."""


class Clock(Value):
    """Working time. Steps that run side by side count once, and idle stretches not at all."""

    spans: tuple[Span, ...] = ()
    """Kept, not summed, because a long step may yet overlap them."""

    @property
    def seconds(self) -> float:
        return sum(end - start - idle for start, end, idle in self.spans)

    def with_work(self, seconds: float, until: float) -> "Clock":
        if not seconds:
            return self
        since = until - seconds
        joined, apart = Span(since, until), []
        for span in self.spans:
            if span.end < since - _SHORT_GAP or span.start > until + _SHORT_GAP:
                apart.append(span)
                continue
            # Where in a span its gaps lie is forgotten, so they are taken to be spread evenly.
            overlap = max(min(span.end, until) - max(span.start, since), 0)
            idle = span.idle and span.idle * (1 - overlap / (span.end - span.start))
            joined = Span(
                min(joined.start, span.start), max(joined.end, span.end), joined.idle + idle
            )
        return Clock(spans=_bounded(sorted([*apart, joined])))


def _bounded(spans: list[Span]) -> tuple[Span, ...]:
    """Past the limit, the two old neighbours that hide the least idle time become one."""
    if len(spans) <= _SPANS_KEPT:
        return tuple(spans)
    pairs = [
        Span(a.start, b.end, a.idle + b.start - a.end + b.idle)
        for a, b in pairwise(spans[: _SPANS_KEPT // 2])
    ]
    at = min(range(len(pairs)), key=lambda n: pairs[n].idle)
    return (*spans[:at], pairs[at], *spans[at + 2 :])


_SHORT_GAP = 0.5  # A shorter gap is Temporal scheduling the next step, which is work too.
_SPANS_KEPT = 32
