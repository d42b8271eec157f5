"""The geometry of the charts, in percent. The templates draw it as SVG.

However long a run is, a chart has a bounded number of marks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor, log10
from typing import NamedTuple

from nightcrew.core.limits.budgets import limit
from nightcrew.core.limits.spend import format_usd
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import count
from nightcrew.views.context.growth import TurnTokens
from nightcrew.views.links import run_path
from nightcrew.views.report.bill import cost
from nightcrew.views.status import view_spend
from nightcrew.web.history import History, Interval

_STEPS = 4
_MOST_COLUMNS = 100
_FEWEST_SLOTS = 5
_MOST_POINTS = 200
_MOST_LANES = 24
_NARROWEST = 0.4  # Percent. A narrower interval is widened, or hidden by the one before it.


def compact(number: float) -> str:
    """Three digits at most: 12.3k."""
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(number) >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:.0f}"


def _dollars(usd: float) -> str:
    return f"${usd:,.0f}" if usd == int(usd) else f"${usd:,.6f}".rstrip("0").ljust(5, "0")


class Axis(NamedTuple):
    top: float
    labels: list[str]
    """From the top down."""

    @classmethod
    def reaching(cls, most: float, label: Callable[[float], str] = compact) -> "Axis":
        least = max(most / _STEPS, 1 if label is compact else 1e-4)
        unit = 10.0 ** floor(log10(least))
        step = next(n * unit for n in (1, 2, 3, 5, 10) if n * unit >= least)
        steps = max(ceil(most / step), 1)
        return cls(step * steps, [label(round(step * n, 6)) for n in range(steps, -1, -1)])

    def height(self, value: float) -> float:
        return round(100 * value / self.top, 2)


class Bar(NamedTuple):
    kind: str
    start: float
    size: float


class Datum(NamedTuple):
    label: str
    title: str
    link: str
    parts: dict[str, float]

    @property
    def total(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Columns:
    axis: Axis
    data: Sequence[Datum]

    @property
    def slots(self) -> int:
        return max(len(self.data), _FEWEST_SLOTS)

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(k for d in self.data for k, size in d.parts.items() if size))

    def bars(self, datum: Datum) -> list[Bar]:
        bars, top = [], 100.0
        for kind, value in datum.parts.items():
            top -= (size := self.axis.height(value))
            bars += [Bar(kind, round(top, 2), size)] if size else []
        return bars


def _columns(data: Sequence[Datum], label: Callable[[float], str] = compact) -> Columns:
    return Columns(Axis.reaching(max((datum.total for datum in data), default=0), label), data)


def tokens_by_turn(run: Run, task: Task, series: Sequence[TurnTokens]) -> Columns:
    """Where one column stands for several turns it shows their jump, or else their largest."""

    def datum(turn: TurnTokens) -> Datum:
        kind = "compaction" if turn.compaction else "jump" if turn.jump else str(turn.role)
        parts: dict[str, float] = {
            "cached": turn.cached_tokens,
            kind: turn.input_tokens - turn.cached_tokens,
            "output": turn.output_tokens,
        }
        title = f"Turn {turn.turn}: {turn.input_tokens:,} in, {turn.output_tokens:,} out"
        link = f"{run_path(run.id)}/context/{task.id}@{turn.turn}"
        return Datum(f"{turn.turn:,}", title, link, parts)

    size = max(ceil(len(series) / _MOST_COLUMNS), 1)
    groups = (series[n : n + size] for n in range(0, len(series), size))
    return _columns([datum(max(turns, key=lambda t: (t.jump, t.input_tokens))) for turns in groups])


def cost_by_run(runs: Sequence[Run]) -> Columns:
    def datum(run: Run) -> Datum:
        title = f"{run.id}: {cost(view_spend(run, run.spent))}"
        parts = {str(role): spend.usd for role, spend in run.by_role.items()}
        return Datum(run.id, title, run_path(run.id), parts)

    return _columns([datum(run) for run in runs], _dollars)


def tokens_by_run(runs: Sequence[Run]) -> Columns:
    """Each run's mean turn."""

    def datum(run: Run) -> Datum:
        spent, turns = run.spent, max(run.spent.turns, 1)
        parts = {
            "cached": spent.cache_read_tokens / turns,
            "input": (spent.input_tokens - spent.cache_read_tokens) / turns,
            "output": spent.output_tokens / turns,
        }
        title = f"{run.id}: {count(spent.tokens // turns, 'token')} a turn"
        return Datum(run.id, title, run_path(run.id), parts)

    return _columns([datum(run) for run in runs])


@dataclass(frozen=True)
class Curve:
    axis: Axis
    points: str
    budget: float | None
    """The height of the budget's line, if it is within the chart."""
    title: str


def spend_over_time(run: Run, history: History) -> Curve:
    """In tokens where the price is unknown or zero."""
    priced = bool(view_spend(run, run.spent).usd)
    readings = [(r.t, r.usd if priced else r.tokens) for r in history.spent]
    total = readings[-1][1] if readings else 0
    most = limit(run, "run", "usd" if priced else "tokens")
    near = most <= 3 * total
    axis = Axis.reaching(max(most, total) if near else total, _dollars if priced else compact)
    thinned = readings[:: ceil(len(readings) / _MOST_POINTS) or 1]
    corners = [(history.start, 0), *thinned, *readings[-1:], (history.end, total)]
    points = [
        (t, value) for (_, before), (t, after) in pairwise(corners) for value in (before, after)
    ]
    drawn = (f"{_x(history, t)},{100 - axis.height(y):.2f}" for t, y in [corners[0], *points])
    return Curve(
        axis,
        " ".join(drawn),
        100 - axis.height(most) if near else None,
        f"{format_usd(total)} spent" if priced else f"{count(int(total), 'token')} spent",
    )


def timeline(run: Run, history: History) -> list[tuple[Task, list[Bar]]]:
    """A lane for each task. If not all fit, the most recently active ones."""
    begun = {id: lane for id in run.tasks if (lane := history.lanes.get(id))}
    latest = sorted(begun, key=lambda id: begun[id][-1].end or history.end)[-_MOST_LANES:]
    return [(run.tasks[id], _lane(history, lane)) for id, lane in begun.items() if id in latest]


def _lane(history: History, intervals: list[Interval]) -> list[Bar]:
    bars, reached = [], 0.0
    for work, began, ended in intervals:
        start, end = max(_x(history, began), reached), _x(history, ended or history.end)
        if end > reached or ended is None:
            start = min(start, 100 - _NARROWEST)
            reached = max(end, start + _NARROWEST)
            bars.append(Bar(work, round(start, 2), round(reached - start, 2)))
    return bars


def _x(history: History, t: float) -> float:
    return round(min(100 * (t - history.start) / max(history.end - history.start, 1), 100), 2)
