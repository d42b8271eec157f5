"""What work costs."""

from typing import Literal

from nightcrew.core.durations import format_duration
from nightcrew.core.text import count
from nightcrew.core.values import Value

Measure = Literal["usd", "tokens", "turns", "tool_calls", "time"]
MEASURES: tuple[Measure, ...] = ("usd", "tokens", "turns", "tool_calls", "time")


class Spend(Value):
    input_tokens: int = 0
    """Cached or not: the two counts below are part of it."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0
    unpriced: bool = False
    """Some of the tokens have no known price, so `usd` is only a part of the cost."""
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


def format_amount(measure: Measure, amount: float) -> str:
    match measure:
        case "usd":
            return format_usd(amount)
        case "time":
            return f"{format_duration(amount)} of work"
        case "tokens" | "turns" | "tool_calls":
            return count(int(amount), measure.removesuffix("s").replace("_", " "))


class Clock(Value):
    """Working time. Steps that run side by side count once, and idle stretches not at all."""

    earlier: float = 0
    spans: tuple[tuple[float, float], ...] = ()
    """The latest stretches of work, kept because a long step may yet overlap them."""

    @property
    def seconds(self) -> float:
        return self.earlier + sum(end - start for start, end in self.spans)

    def with_work(self, seconds: float, until: float) -> "Clock":
        if not seconds:
            return self
        start, end, apart = until - seconds, until, []
        for span in reversed(self.spans):
            if span[1] >= start - _HANDOVER and span[0] <= end + _HANDOVER:
                start, end = min(start, span[0]), max(end, span[1])
            else:
                apart.append(span)
        spans = sorted([*apart, (start, end)])
        dropped = sum(end - start for start, end in spans[:-_SPANS_KEPT])
        return Clock(earlier=self.earlier + dropped, spans=tuple(spans[-_SPANS_KEPT:]))


_HANDOVER = 0.5  # A shorter gap is Temporal scheduling the next step, which is work too.
_SPANS_KEPT = 32
