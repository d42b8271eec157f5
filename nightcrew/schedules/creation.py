"""Drawing up a schedule, and refusing now what would only fail in the night."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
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
from nightcrew.intake import forge_checks, new_run
from nightcrew.intake.settings_file import LoadedSettings, from_file, settings_file
from nightcrew.schedules.inputs import read_backlog, read_settings, with_secrets_named
from nightcrew.service.embedded.record import task_queue
from nightcrew.service.schedule_variables import held_variables
from nightcrew.service.session import BaseSession
from nightcrew.workspace.git.repository import Repository

_CATCH_UP = (60, DAY / 2)


@dataclass(frozen=True)
class ScheduleOptions:
    """A schedule as it was typed."""

    name: str
    at: str
    zone: str | None
    catch_up: str
    config: Path | None
    backlog: Backlog | None


def build_schedule(session: BaseSession, wish: ScheduleOptions) -> tuple[Schedule, int]:
    """The schedule, and how many tasks its backlog holds now."""
    schedule, now = _as_wished(wish), time.time()
    variables = {**(held_variables(session.home, wish.name) or {}), **os.environ}
    written = read_backlog(read_settings(schedule), wish.backlog, variables, session.warn)
    if not (tasks := written.settings.tasks) and wish.backlog is None:
        raise BadInput(f"{written.name} has no [[tasks]]. Name a backlog with --tasks or --label.")
    # A backlog may be empty for now, and the rest must still be checked.
    trial = written.settings.but(tasks=tasks or (TaskSettings(id="task", brief="A task"),))
    id = f"{schedule.name}-night"
    pins = new_run.prepare_run(id, LoadedSettings(trial, written.source), variables).pins
    if session.embedded:
        for warning in preflight(pins, variables) + forge_checks.check_token(pins, variables):
            session.warn(warning)
    for day in schedule.days(now, now + 365 * DAY):
        if (times := len(schedule.due_on(day))) != 1:
            what = "two nights" if times else "no night"
            session.warn(f"The clocks change at about that time on {day}, which will have {what}.")
    return with_secrets_named(schedule, pins), len(tasks)


def _as_wished(wish: ScheduleOptions) -> Schedule:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,49}", wish.name):
        raise BadInput(
            f"`{one_line(wish.name)}` cannot name a schedule, whose name is part of its branches'. "
            "Use up to 50 ASCII letters, digits, `-` and `_`."
        )
    at, zone, catch_up = _time_of_day(wish.at), _zone(wish.zone), _catch_up(wish.catch_up)
    written = from_file(settings_file(wish.config))
    repository = Repository.around(written.settings.repo, os.environ)
    return Schedule(
        name=wish.name,
        at=at,
        zone=zone,
        catch_up=catch_up,
        config=str(written.source),
        backlog=wish.backlog,
        base=repository.resolve(written.settings.base)[0],
        queue=task_queue(),
        since=time.time(),
    )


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
