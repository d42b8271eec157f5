"""`schedule create`: validating its options, and checking that a run could start."""

import os
import re
import time
from contextlib import suppress
from datetime import time as time_of_day
from pathlib import Path
from zoneinfo import ZoneInfoNotFoundError, available_timezones

from tzlocal import get_localzone

from nightcrew.core.durations import parse_duration
from nightcrew.core.errors import BadInput
from nightcrew.core.schedules.schedule import DAY, Schedule
from nightcrew.core.settings import TaskSettings
from nightcrew.core.state.pins import Backlog
from nightcrew.core.text import closest, one_line
from nightcrew.doctor.preflight import preflight
from nightcrew.intake import new_run
from nightcrew.intake.backlog.sources import with_backlog
from nightcrew.intake.settings_file import from_file, settings_file
from nightcrew.schedules.inputs import read_settings, with_secrets_named
from nightcrew.service.embedded.record import task_queue
from nightcrew.service.schedule_variables import held_variables
from nightcrew.service.session import BaseSession
from nightcrew.workspace.git.repository import Repository

_CATCH_UP = (60, DAY / 2)


def new_schedule(
    name: str,
    at: str,
    zone: str | None,
    catch_up: str,
    config: Path | None,
    backlog: Backlog | None,
    repeat: str | None = None,
) -> Schedule:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,49}", name):
        raise BadInput(
            f"`{one_line(name)}` cannot name a schedule, since the name goes into branch names. "
            "Use up to 50 ASCII letters, digits, `-` and `_`."
        )
    start, zone, seconds = _time_of_day(at), _zone(zone), _catch_up(catch_up)
    loaded = from_file(settings_file(config))
    repository = Repository.around(loaded.settings.repo, os.environ)
    return Schedule(
        name=name,
        at=start,
        zone=zone,
        catch_up=seconds,
        config=str(loaded.source),
        backlog=backlog,
        base=repository.resolve(loaded.settings.base)[0],
        queue=task_queue(),
        since=time.time(),
        repeat=None if repeat is None else _days(repeat),
    )


def check_schedule(session: BaseSession, schedule: Schedule) -> tuple[Schedule, int]:
    """Prepares a run without starting it. Also returns how many tasks the backlog has now."""
    variables = {**(held_variables(session.home, schedule.name) or {}), **os.environ}
    loaded = read_settings(schedule)
    loaded = with_backlog(loaded, schedule.backlog, variables, session.warn, may_be_empty=True)
    if not (tasks := loaded.settings.tasks) and schedule.backlog is None:
        raise BadInput(f"{loaded.name} has no [[tasks]]. Name a backlog with --tasks or --label.")
    # A backlog may be empty for now, and the rest must still be checked.
    trial = loaded.with_tasks(tasks or [TaskSettings(id="task", brief="A task")])
    pins = new_run.prepare_run(f"{schedule.name}-trial", trial, variables).pins
    for warning in preflight(pins, variables) if session.embedded else ():
        session.warn(warning)
    for day in schedule.days(schedule.since, schedule.since + 365 * DAY):
        if (times := len(schedule.due_on(day))) != 1:
            what = "two runs" if times else "no run"
            session.warn(f"The clocks change at about that time on {day}, which will have {what}.")
    return with_secrets_named(schedule, pins), len(tasks)


def _time_of_day(written: str) -> time_of_day:
    if not (found := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", written.strip())):
        raise BadInput(f"--at: `{one_line(written)}` is not a time of day. Write it like 22:00.")
    return time_of_day(int(found[1]), int(found[2]))


def _catch_up(written: str) -> float:
    try:
        seconds = parse_duration(written)
    except ValueError as error:
        raise BadInput(f"--catch-up: {one_line(str(error), 200)}.") from None
    if not _CATCH_UP[0] <= seconds <= _CATCH_UP[1]:
        raise BadInput("--catch-up must be from 1m to 12h.")
    return seconds


def _days(written: str) -> int:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,2}) ?d(ays?)?", written.strip())):
        raise BadInput(f"--repeat: `{one_line(written)}` is not 1d to 999d. For weekly, write 7d.")
    return int(found[1])


def _zone(written: str | None) -> str:
    """A name, not an offset, so that runs follow daylight saving time."""
    known = available_timezones() - {"localtime"}
    if written is None:
        with suppress(ZoneInfoNotFoundError, ValueError):
            if (local := str(get_localzone())) in known:
                return local
        raise BadInput("This machine does not name its time zone. Give --time-zone Europe/Paris.")
    if written not in known:
        close = closest(written, known)
        hint = f"Did you mean `{close}`?" if close else "Write it like Europe/Paris."
        raise BadInput(f"--time-zone: there is no zone `{one_line(written)}`. {hint}")
    return written
