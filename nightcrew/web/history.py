"""The data for a run's timeline and spend charts, from its events alone."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, NamedTuple

from nightcrew.core.limits.spend import Spend
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.journal.store import Journal

Work = Literal["coding", "testing", "reviewing", "harness", "waiting"]
_SHORTEST_GAP = 2.0  # Seconds. Steps of one kind that are closer than this are drawn as one.
_RUNS_KEPT = 32


class Interval(NamedTuple):
    work: Work
    start: float
    end: float | None
    """None while it goes on."""


class SpendPoint(NamedTuple):
    t: float
    tokens: int
    usd: float


@dataclass
class History:
    seq: int = 0
    start: float = 0
    end: float = 0
    """The end of its work. Pruning and ignored commands may come weeks later."""
    lanes: dict[str, list[Interval]] = field(default_factory=lambda: defaultdict(list))
    """By task."""
    spent: list[SpendPoint] = field(default_factory=list)
    """The run's totals after each model call."""
    _waiting: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def apply(self, record: e.Record) -> None:
        self.seq, self.start = record.seq, self.start or record.t
        if not isinstance(record.event, e.RunPruned | e.CommandIgnored):
            self.end = record.t
        match event := record.event:
            case e.StepStarted():
                self._begin(event.task, _work(event), record.t)
            case e.ModelSent() | e.ToolSent():
                pass
            case e.StepFact():
                self._end(event.task, record.t)
                self._charge(event.spend, record.t)
            case e.TaskBlocked():
                self._waiting[event.request].append(event.task)
                self._begin(event.task, "waiting", record.t)
            case e.RequestClosed():
                for task in self._waiting.pop(event.id, []):
                    self._end(task, record.t)
            case _:
                pass

    def _begin(self, task: str, work: Work, t: float) -> None:
        self._end(task, t)
        lane = self.lanes[task]
        continues = lane and lane[-1].work == work and t - (lane[-1].end or t) < _SHORTEST_GAP
        lane.append(Interval(work, lane.pop().start if continues else t, None))

    def _end(self, task: str, t: float) -> None:
        if (lane := self.lanes[task]) and lane[-1].end is None:
            lane[-1] = lane[-1]._replace(end=t)

    def _charge(self, spend: Spend, t: float) -> None:
        if spend.tokens:
            last = self.spent[-1] if self.spent else SpendPoint(t, 0, 0)
            self.spent.append(SpendPoint(t, last.tokens + spend.tokens, last.usd + spend.usd))


def _work(step: e.StepStarted) -> Work:
    if step.does in ("model", "compact", "tool"):
        return "reviewing" if step.role == "reviewer" else "coding"
    return "testing" if step.does == "test" else "harness"


class Histories:
    """A cache that reads only new events, so that a long run is cheap to follow."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._known = lru_cache(_RUNS_KEPT)(lambda id: History())
        self._lock = threading.Lock()

    def of(self, run: Run) -> History:
        with self._lock:
            known = self._known(run.id)
            for record in self._journal.records(run.id, after=known.seq):
                known.apply(record)
            lanes = {task: list(lane) for task, lane in known.lanes.items()}
            return replace(known, lanes=lanes, spent=list(known.spent))
