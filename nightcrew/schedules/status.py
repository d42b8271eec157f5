"""The status of schedules: the JSON of `schedule list`, warnings, and notifications."""

from datetime import datetime
from itertools import takewhile

from pydantic import Field

from nightcrew.core.schedules.schedule import (
    Schedule,
    ScheduledRun,
    skipped_for_overlap,
    unrecorded,
)
from nightcrew.core.schedules.task_selection import active_run
from nightcrew.core.text import count, one_line
from nightcrew.core.values import Value
from nightcrew.journal.schedules import all_schedules, recent_runs
from nightcrew.journal.store import Journal
from nightcrew.service.session import BaseSession

_WORDING = {"failed": "could not start", "missed": "never ran", "skipped": "was skipped"}
_MAX_NOTIFIED = 7


class ScheduledRunView(Value):
    due: datetime
    outcome: str
    detail: str
    run: str | None
    left_out: dict[str, str]


class ScheduleView(Value):
    name: str
    at: str | None
    every: int | None = Field(default=None, exclude_if=lambda seconds: seconds is None)
    """The seconds between a watch's looks."""
    time_zone: str
    catch_up: float
    config: str
    tasks: str | None
    labels: tuple[str, ...]
    repeat_days: int | None
    paused: str | None
    next: datetime | None
    nights: tuple[ScheduledRunView, ...]
    """Newest first."""


def runs_of(journal: Journal, schedule: Schedule, now: float) -> list[ScheduledRun]:
    """Newest first. Missed runs are worked out here too, since no worker may be up."""
    recorded = recent_runs(journal, schedule.name)
    return sorted([*recorded, *unrecorded(schedule, recorded, now)], key=lambda run: -run.due)


def view_scheduled_run(schedule: Schedule, scheduled: ScheduledRun) -> ScheduledRunView:
    return ScheduledRunView(
        due=schedule.clock(int(scheduled.due)),
        outcome=scheduled.outcome,
        detail=scheduled.detail,
        run=scheduled.run,
        left_out=dict(scheduled.left_out),
    )


def view_schedule(journal: Journal, schedule: Schedule, now: float) -> ScheduleView:
    backlog = schedule.backlog
    return ScheduleView(
        name=schedule.name,
        at=schedule.at.isoformat("minutes") if schedule.at else None,
        every=schedule.every,
        time_zone=schedule.zone,
        catch_up=schedule.catch_up,
        config=schedule.config,
        tasks=backlog.file if backlog else None,
        labels=schedule.labels,
        repeat_days=schedule.repeat,
        paused=schedule.paused,
        next=None if schedule.paused else schedule.clock(schedule.next_due(now)),
        nights=tuple(view_scheduled_run(schedule, run) for run in runs_of(journal, schedule, now)),
    )


def _why_no_run(schedule: Schedule, scheduled: ScheduledRun) -> str:
    when, detail = schedule.when(scheduled.due), one_line(scheduled.detail, 500)
    if schedule.every:
        return f"It has been failing since {when}, and keeps trying. {detail}"
    return f"The run due at {when} {_WORDING[scheduled.outcome]}. {detail}"


def schedule_warnings(session: BaseSession) -> list[str]:
    """For each schedule, why its last run did not start, and why its next one will not."""
    warnings, now = [], session.journal.now()
    for schedule in all_schedules(session.journal):
        runs = runs_of(session.journal, schedule, now)
        found = [_obstacle(session, schedule)]
        if runs and runs[0].went_wrong:
            streak = len(list(takewhile(lambda run: run.went_wrong, runs)))
            more = f" That makes {count(streak, 'run')} in a row." if streak > 1 else ""
            if session.embedded and any(name in runs[0].detail for name in schedule.variables):
                more += " To give it the keys of this shell: nightcrew up"
            found.insert(0, _why_no_run(schedule, runs[0]) + more)
        elif runs and not schedule.every and _is_held_up(session.journal, schedule, runs[0]):
            found.insert(0, _why_no_run(schedule, runs[0]))
        warnings += [f"Schedule {schedule.name}: {line}" for line in found if line]
    return warnings


def _is_held_up(journal: Journal, schedule: Schedule, scheduled: ScheduledRun) -> bool:
    """Whether it was skipped for a run that is still working, and may block every later one."""
    unfinished, due = journal.run_ids(finished=0), scheduled.due
    ids = (id for id in unfinished if scheduled == skipped_for_overlap(schedule, due, id))
    return active_run(map(journal.run, ids)) is not None


def _obstacle(session: BaseSession, schedule: Schedule) -> str | None:
    from nightcrew.service.schedule_variables import held_variables

    if schedule.paused:
        resume = f"nightcrew schedule resume {schedule.name}"
        return f"It is {schedule.paused}. To resume it: {resume}"
    if not session.embedded:
        return None
    if (has := held_variables(session.home, schedule.name)) is None:
        return "The service is down, so no run will start. To start it: nightcrew up"
    if missing := [name for name in schedule.needs if name not in has]:
        return f"The service has not been given {', '.join(missing)}. Export it, then: nightcrew up"
    return None


def compose_notification(schedule: Schedule, runs: list[ScheduledRun]) -> tuple[str, str]:
    lines = [_why_no_run(schedule, scheduled) for scheduled in runs[-_MAX_NOTIFIED:]]
    see = f"nightcrew schedule list {schedule.name}"
    trouble = "is failing" if schedule.every else "did not run"
    return f"nightcrew: schedule {schedule.name} {trouble}", "\n".join([*lines, see])
