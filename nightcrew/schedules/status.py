"""Where the schedules stand: the JSON of `schedule list`, and what a person should know."""

from datetime import datetime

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
_MISHAPS_NAMED = 7


class ScheduledRunView(Value):
    due: datetime
    outcome: str
    detail: str
    run: str | None
    left_out: dict[str, str]


class ScheduleView(Value):
    name: str
    at: str
    time_zone: str
    catch_up: float
    config: str
    tasks: str | None
    labels: tuple[str, ...]
    paused: str | None
    next: datetime | None
    nights: tuple[ScheduledRunView, ...]
    """Newest first."""


def runs_of(journal: Journal, schedule: Schedule, now: float) -> list[ScheduledRun]:
    """Newest first. It takes no worker to notice a missed one, since there may be none."""
    recorded = recent_runs(journal, schedule.name)
    return sorted([*recorded, *unrecorded(schedule, recorded, now)], key=lambda night: -night.due)


def view_scheduled_run(schedule: Schedule, night: ScheduledRun) -> ScheduledRunView:
    return ScheduledRunView(
        due=schedule.clock(int(night.due)),
        outcome=night.outcome,
        detail=night.detail,
        run=night.run,
        left_out=dict(night.left_out),
    )


def view_schedule(journal: Journal, schedule: Schedule, now: float) -> ScheduleView:
    backlog = schedule.backlog
    return ScheduleView(
        name=schedule.name,
        at=schedule.at.isoformat("minutes"),
        time_zone=schedule.zone,
        catch_up=schedule.catch_up,
        config=schedule.config,
        tasks=backlog.file if backlog else None,
        labels=backlog.labels if backlog else (),
        paused=schedule.paused,
        next=None if schedule.paused else schedule.clock(schedule.next_due(now)),
        nights=tuple(
            view_scheduled_run(schedule, night) for night in runs_of(journal, schedule, now)
        ),
    )


def describe_mishap(schedule: Schedule, night: ScheduledRun) -> str:
    when, detail = schedule.when(night.due), one_line(night.detail, 500)
    return f"The night of {when} {_WORDING[night.outcome]}. {detail}"


def schedule_warnings(session: BaseSession) -> list[str]:
    """For each schedule, a last night that went wrong, and why the next one would."""
    troubles, now = [], session.journal.now()
    for schedule in all_schedules(session.journal):
        nights = runs_of(session.journal, schedule, now)
        found = [_obstacle(session, schedule)]
        if nights and nights[0].went_wrong:
            streak = next(
                (n for n, night in enumerate(nights) if not night.went_wrong), len(nights)
            )
            more = f" That makes {count(streak, 'night')} in a row." if streak > 1 else ""
            found.insert(0, describe_mishap(schedule, nights[0]) + more)
        elif nights and _is_held_up(session.journal, schedule, nights[0]):
            found.insert(0, describe_mishap(schedule, nights[0]))
        troubles += [f"Schedule {schedule.name}: {trouble}" for trouble in found if trouble]
    return troubles


def _is_held_up(journal: Journal, schedule: Schedule, night: ScheduledRun) -> bool:
    """A run that never rests would have night after night skipped, with nothing gone wrong."""
    ids = (
        id
        for id in journal.run_ids(finished=0)
        if night == skipped_for_overlap(schedule, night.due, id)
    )
    return active_run(map(journal.run, ids)) is not None


def _obstacle(session: BaseSession, schedule: Schedule) -> str | None:
    from nightcrew.service.schedule_variables import held_variables

    if schedule.paused:
        resume = f"nightcrew schedule resume {schedule.name}"
        return f"It is {schedule.paused}. To carry on: {resume}"
    if not session.embedded:
        return None
    if (has := held_variables(session.home, schedule.name)) is None:
        return "The service is down, so no night will start. To start it: nightcrew up"
    if lacking := [name for name in schedule.needs if name not in has]:
        return f"The service has not been given {', '.join(lacking)}. Export it, then: nightcrew up"
    return None


def compose_mishaps(schedule: Schedule, nights: list[ScheduledRun]) -> tuple[str, str]:
    lines = [describe_mishap(schedule, night) for night in nights[-_MISHAPS_NAMED:]]
    see = f"nightcrew schedule list {schedule.name}"
    return f"nightcrew: schedule {schedule.name} did not run", "\n".join([*lines, see])
