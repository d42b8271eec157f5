"""`schedule create` and `watch`: validating their options, and checking that a run could start."""

import math
import os
import re
import time
from contextlib import suppress
from datetime import time as time_of_day
from itertools import chain
from pathlib import Path
from zoneinfo import ZoneInfoNotFoundError, available_timezones

from tzlocal import get_localzone

from nightcrew.core.durations import parse_duration_option
from nightcrew.core.errors import BadInput
from nightcrew.core.schedules.schedule import DAY, Schedule
from nightcrew.core.settings import TaskSettings
from nightcrew.core.settings.follow import FollowSettings
from nightcrew.core.state.pins import Backlog
from nightcrew.core.text import closest, one_line
from nightcrew.core.values import digest
from nightcrew.doctor.preflight import preflight
from nightcrew.forge.registry import INTERACTIVE, open_forge
from nightcrew.intake import new_run
from nightcrew.intake.backlog.sources import with_backlog
from nightcrew.intake.settings_file import LoadedSettings, from_file, settings_file
from nightcrew.journal.issue_index import IssueIndex
from nightcrew.schedules.inputs import read_settings, with_secrets_named, with_tracker
from nightcrew.schedules.survey import Survey
from nightcrew.service.embedded.record import task_queue
from nightcrew.service.schedule_variables import held_variables
from nightcrew.service.session import BaseSession
from nightcrew.workspace.git.repository import Repository

_CATCH_UP = (60, DAY / 2)
_WATCH_CATCH_UP = 10
"""The shortest catch-up window that Temporal has."""


def new_schedule(
    name: str,
    at: str,
    zone: str | None,
    catch_up: str,
    config: Path | None,
    backlog: Backlog | None,
    repeat: str | None,
) -> Schedule:
    start, zone, seconds = _time_of_day(at), _zone(zone), _catch_up(catch_up)
    schedule = _new(name, from_file(settings_file(config)), backlog, zone, seconds)
    return schedule.but(at=start, repeat=None if repeat is None else _days(repeat))


def new_watch(
    name: str | None, every: str | None, config: Path | None, backlog: Backlog
) -> Schedule:
    if name is None:
        words = re.findall(r"[a-z0-9]+", " ".join(backlog.labels).lower())
        name = "-".join(["watch", *(words or [digest(*backlog.labels, length=6)])])[:50]
    if any("," in label for label in backlog.labels):
        raise BadInput("--label cannot hold a comma. To require two labels, give --label twice.")
    loaded = from_file(settings_file(config))
    seconds = (loaded.settings.follow or FollowSettings()).every
    seconds = min(seconds, DAY) if every is None else parse_duration_option("--every", every)
    if every is not None and not 1 <= seconds <= DAY:
        raise BadInput("--every must be from 1s to 1d.")
    watch = _new(name, loaded, backlog.but(watched=True), _local_zone() or "UTC", _WATCH_CATCH_UP)
    return watch.but(every=math.ceil(seconds))


def _new(
    name: str, loaded: LoadedSettings, backlog: Backlog | None, zone: str, catch_up: float
) -> Schedule:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,49}", name):
        raise BadInput(
            f"`{one_line(name)}` cannot name a schedule, since the name goes into branch names. "
            "Use up to 50 ASCII letters, digits, `-` and `_`."
        )
    repository = Repository.around(loaded.settings.repo, os.environ)
    return Schedule(
        name=name,
        at=None,
        zone=zone,
        catch_up=catch_up,
        config=str(loaded.source),
        backlog=backlog,
        base=repository.resolve(loaded.settings.base)[0],
        queue=task_queue(),
        since=time.time(),
    )


def check_schedule(session: BaseSession, schedule: Schedule) -> tuple[Schedule, int]:
    """Prepares a run without starting it. Also returns how many tasks the backlog has now."""
    variables, refused = _variables(session, schedule), dict[str, str]()
    loaded = with_backlog(
        read_settings(schedule), schedule.backlog, variables, session.warn, refused
    )
    for id, why in refused.items():
        session.warn(f"{id} is left out. {why}")
    if not (tasks := loaded.settings.tasks) and schedule.backlog is None:
        raise BadInput(f"{loaded.name} has no [[tasks]]. Name a backlog with --tasks or --label.")
    schedule = _try_run(session, schedule, loaded)
    for day in schedule.days(schedule.since, schedule.since + 365 * DAY):
        if (times := len(schedule.due_on(day))) != 1:
            what = "two runs" if times else "no run"
            session.warn(f"The clocks change at about that time on {day}, which will have {what}.")
    return schedule, len(tasks)


def check_watch(session: BaseSession, watch: Schedule) -> tuple[Schedule, Survey]:
    """Likewise. Also returns what a look finds now."""
    variables = _variables(session, watch)
    loaded = with_tracker(read_settings(watch), watch, variables)
    with open_forge(loaded.settings.forge, variables, INTERACTIVE) as forge:
        tasks = chain.from_iterable(IssueIndex(session.journal).by_run().values())
        found = Survey(watch, loaded, forge).take(tasks)
    if found.error:
        session.warn(str(found.error))
    if loaded.settings.timeouts.curfew:
        session.warn(
            "A run that is at work at `timeouts.curfew` pauses, and keeps its issues until you "
            "`resume` it. Issues that are labelled later still start."
        )
    return _try_run(session, watch, loaded.with_tasks(found.new)), found


def _variables(session: BaseSession, schedule: Schedule) -> dict[str, str]:
    return {**(held_variables(session.home, schedule.name) or {}), **os.environ}


def _try_run(session: BaseSession, schedule: Schedule, loaded: LoadedSettings) -> Schedule:
    # A backlog may be empty for now, and the rest must still be checked.
    trial = loaded.with_tasks(loaded.settings.tasks or [TaskSettings(id="task", brief="A task")])
    variables = _variables(session, schedule)
    pins = new_run.prepare_run(f"{schedule.name}-trial", trial, variables).pins
    for warning in preflight(pins, variables) if session.embedded else ():
        session.warn(warning)
    return with_secrets_named(schedule, pins)


def _time_of_day(written: str) -> time_of_day:
    if not (found := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", written.strip())):
        raise BadInput(f"--at: `{one_line(written)}` is not a time of day. Write it like 22:00.")
    return time_of_day(int(found[1]), int(found[2]))


def _catch_up(written: str) -> float:
    seconds = parse_duration_option("--catch-up", written)
    if not _CATCH_UP[0] <= seconds <= _CATCH_UP[1]:
        raise BadInput("--catch-up must be from 1m to 12h.")
    return seconds


def _days(written: str) -> int:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,2}) ?d(ays?)?", written.strip())):
        raise BadInput(f"--repeat: `{one_line(written)}` is not 1d to 999d. For weekly, write 7d.")
    return int(found[1])


def _local_zone() -> str | None:
    with suppress(ZoneInfoNotFoundError, ValueError):
        if (local := str(get_localzone())) in available_timezones() - {"localtime"}:
            return local
    return None


def _zone(written: str | None) -> str:
    """A name, not an offset, so that runs follow daylight saving time."""
    known = available_timezones() - {"localtime"}
    if written is None:
        if local := _local_zone():
            return local
        raise BadInput("This machine does not name its time zone. Give --time-zone Europe/Paris.")
    if written not in known:
        close = closest(written, known)
        hint = f"Did you mean `{close}`?" if close else "Write it like Europe/Paris."
        raise BadInput(f"--time-zone: there is no zone `{one_line(written)}`. {hint}")
    return written
