"""A schedule, its runs, and when they are due. These are stored, so their fields may not change."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from nightcrew.core.state.pins import Backlog
from nightcrew.core.values import Value

DAY = 86_400
HISTORY = 31 * DAY
"""How far back runs are listed, and missed ones looked for."""
TIME_TO_START = 300
"""A run that began as its window closed may still be reading its backlog."""
LASTING = 300
"""A watch tells of a failure that has lasted this long."""


class Sighting(Value):
    """An issue as a watch first saw it with its label. No forge says when a body was edited."""

    labelled: float
    text: str


class Schedule(Value):
    name: str
    at: time | None
    """None for a watch, which has `every`."""
    zone: str
    catch_up: float
    """How late a run may still start."""
    config: str
    backlog: Backlog | None
    base: str
    """For settings that name none, so that it does not matter which branch is checked out."""
    queue: str
    since: float
    """When it was created, paused or resumed. No earlier run counts as missed."""
    paused: str | None = None
    variables: tuple[str, ...] = ()
    """The secrets that its settings last named."""
    needs: tuple[str, ...] = ()
    """Those among them without which no run starts."""
    urls_env: str | None = None
    """The `notify.urls_env` of its settings, for when those cannot be read."""
    repeat: int | None = Field(default=None, exclude_if=lambda days: days is None)
    """After how many days each task is taken again. An older worker refuses the field."""
    every: int | None = Field(default=None, exclude_if=lambda seconds: seconds is None)
    sightings: dict[int, Sighting] = Field(default={}, exclude_if=lambda seen: not seen)
    """By number, the issues that were labelled and have no task yet."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.backlog.labels if self.backlog else ()

    def clock(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, ZoneInfo(self.zone))

    def when(self, moment: float) -> str:
        return f"{self.clock(moment):%Y-%m-%d %H:%M %Z}"

    def due_on(self, day: date) -> list[float]:
        """As in Temporal, a time that the clocks skip is never due, and a repeated one twice."""
        if self.at is None:  # So a watch misses nothing.
            return []
        shown = datetime.combine(day, self.at, ZoneInfo(self.zone))
        moments = sorted({shown.replace(fold=fold).timestamp() for fold in (0, 1)})
        return [moment for moment in moments if self.clock(moment).time() == self.at]

    def days(self, start: float, end: float) -> Iterator[date]:
        first, last = self.clock(start).date(), self.clock(end).date()
        return (first + timedelta(days) for days in range((last - first).days + 1))

    def due_between(self, start: float, end: float) -> list[float]:
        moments = (moment for day in self.days(start, end) for moment in self.due_on(day))
        return [moment for moment in moments if start < moment <= end]

    def next_due(self, now: float) -> float:
        if self.every:
            return (now // self.every + 1) * self.every
        return self.due_between(now, now + 3 * DAY)[0]


class ScheduledRun(Value):
    """What came of one due time: a run, or the reason why there is none."""

    schedule: str
    due: float
    outcome: Literal["started", "skipped", "failed", "missed"]
    detail: str
    run: str | None = None
    left_out: tuple[tuple[str, str], ...] = ()
    """Each task of the backlog that it did not take, and why."""
    tell_at: float | None = None
    """When to try next to send its notification, until one has been sent."""

    @property
    def went_wrong(self) -> bool:
        return self.outcome in ("failed", "missed")


def missed(schedule: Schedule, due: float) -> ScheduledRun:
    detail = "The machine was off or asleep, or no Temporal server or worker was up."
    return ScheduledRun(schedule=schedule.name, due=due, outcome="missed", detail=detail)


def skipped_for_overlap(schedule: Schedule, due: float, by: str) -> ScheduledRun:
    detail = f"Run {by} was still at work."
    return ScheduledRun(schedule=schedule.name, due=due, outcome="skipped", detail=detail)


def after_look(watch: Schedule, last: ScheduledRun | None, look: ScheduledRun) -> ScheduledRun:
    """What takes the place of `last`. A watch records its runs, and how things stand since."""
    if last and last.due >= max(watch.since, look.due - HISTORY) and last.outcome == look.outcome:
        as_before = look.but(due=last.due, tell_at=last.tell_at)
        if look.went_wrong or as_before == last:
            return as_before
    return look.but(tell_at=look.due + LASTING) if look.went_wrong else look


def unrecorded(
    schedule: Schedule, recorded: Iterable[ScheduledRun], now: float
) -> list[ScheduledRun]:
    """The runs that should have started by now, and of which there is no record."""
    start, known = max(schedule.since, now - HISTORY), {run.due for run in recorded}
    expected = schedule.due_between(start, now - schedule.catch_up - TIME_TO_START)
    return [missed(schedule, due) for due in expected if due not in known and not schedule.paused]
