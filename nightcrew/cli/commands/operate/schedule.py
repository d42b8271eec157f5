"""Manage schedules, which start a run every day or, from `watch`, as issues come."""

import asyncio
import time
from typing import Annotated

from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError
from typer import Argument, Exit, Option, Typer

from nightcrew.cli.arguments import By, Config, Json, Labels, Tasks
from nightcrew.cli.begin_run import backlog_of
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, show, warn
from nightcrew.core.durations import format_duration
from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.schedules.schedule import Schedule, ScheduledRun
from nightcrew.core.text import count, one_line
from nightcrew.journal.schedules import ScheduleStore, all_schedules
from nightcrew.schedules.creation import check_schedule, new_schedule
from nightcrew.schedules.listing import schedule_page, scheduled_run_page, schedules_table
from nightcrew.schedules.status import schedule_warnings, view_schedule, view_scheduled_run
from nightcrew.service import schedules
from nightcrew.service.client import Temporal
from nightcrew.service.embedded.open_server import signed_id
from nightcrew.service.schedule_variables import send_variables
from nightcrew.service.session import login

command = Typer(no_args_is_help=True)

Name = Annotated[str, Argument(metavar="NAME", help="The schedule's name.")]


@command.command()
def create(
    name: Name,
    at: Annotated[str, Option(metavar="HH:MM", help="When the run starts each day.")],
    time_zone: Annotated[
        str | None, Option(metavar="ZONE", help="Such as Europe/Paris. Default: this machine's.")
    ] = None,
    catch_up: Annotated[
        str, Option(metavar="DURATION", help="How late a missed run may still start.")
    ] = "30m",
    repeat: Annotated[
        str | None, Option(metavar="DAYS", help="Take each task again this often, such as 7d.")
    ] = None,
    config: Config = None,
    tasks: Tasks = None,
    label: Labels = None,
    as_json: Json = False,
) -> None:
    """Create a schedule. Each day it starts a run for the tasks that are new in the backlog."""
    session = Session()
    backlog = backlog_of(None, tasks, None, label)
    schedule = new_schedule(name, at, time_zone, catch_up, config, backlog, repeat)
    schedule, waiting = check_schedule(session, schedule)
    schedule = asyncio.run(save(session, schedule))
    say(f"Its backlog has {count(waiting, 'task')} now, and its base is {schedule.base}.")
    print_state(session, schedule, as_json)
    say(f"To try it at once: nightcrew schedule now {name}", "dim")


@command.command("list")
def list_(
    name: Annotated[
        str | None, Argument(metavar="NAME", help="Show this schedule's runs of the last month.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the schedules, or one schedule's runs. It does not need Temporal."""
    session, now = Session(), time.time()
    chosen = all_schedules(session.journal) if name is None else [_find(session, name)]
    views = [view_schedule(session.journal, schedule, now) for schedule in chosen]
    if as_json:
        print_json(views if name is None else views[0])
    elif name is not None:
        show(schedule_page(views[0]))
    elif views:
        show([schedules_table(views)])
    else:
        say("There is no schedule. Create one: nightcrew schedule create NAME --at 22:00")
    warn(*schedule_warnings(session))


@command.command()
def now(name: Name, as_json: Json = False) -> None:
    """Start the scheduled run now. Exits 1 if it could not start."""
    session = Session()
    schedule = _find(session, name)

    async def start() -> ScheduledRun:
        temporal = await _connect(session)
        _share_variables(session, schedule)
        id = f"{schedules.temporal_id(schedule)}-by-hand-{time.time_ns()}"
        id = signed_id(session.home, id, "schedule now", name)
        started: ScheduledRun = await temporal.client.execute_workflow(
            schedules.WORKFLOW, name, id=id, task_queue=schedule.queue, result_type=ScheduledRun
        )
        return started

    try:
        started = asyncio.run(start())
    except (WorkflowFailureError, RPCError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Unavailable(f"The scheduled run was not tried: {cause}") from None
    view = view_scheduled_run(schedule, started)
    print_json(view) if as_json else show(scheduled_run_page(view))
    if started.run:
        say(f"To follow it: nightcrew wait {started.run}", "dim")
    raise Exit(int(started.went_wrong))


@command.command()
def pause(name: Name, by: By = None, as_json: Json = False) -> None:
    """Start no runs until `schedule resume`. A started run goes on. It does not need Temporal."""
    session = Session()
    schedule = _set_paused(session, name, f"paused by {one_line(by or login())}")
    print_state(session, schedule, as_json)


@command.command()
def resume(name: Name, as_json: Json = False) -> None:
    """Let a schedule start runs again, after `schedule pause` or `stop --all`."""
    session = Session()
    schedule = _find(session, name)
    asyncio.run(_connect(session))
    _share_variables(session, schedule)
    print_state(session, _set_paused(session, name, None), as_json)


@command.command()
def remove(name: Name) -> None:
    """Delete a schedule. Its past runs are kept, and a started run goes on."""
    session = Session()
    schedule = _find(session, name)

    async def delete() -> None:
        temporal = await Temporal.connect(session.home)
        with session.journal.write() as tx:  # First, or a worker would put it back.
            ScheduleStore(tx.connection).remove(name)
        await schedules.delete(temporal.client, schedule)

    asyncio.run(delete())
    say(f"Removed schedule {name}.")


async def save(session: Session, schedule: Schedule, may_exist: bool = False) -> Schedule:
    temporal, name = await _connect(session), schedule.name
    with session.journal.write() as tx:
        store = ScheduleStore(tx.connection)
        if (old := store.find(name)) and not may_exist:
            raise BadInput(
                f"Schedule {name} exists. Each run reads the settings again. To change its "
                f"time or its sources, first: nightcrew schedule remove {name}"
            )
        _share_variables(session, schedule)  # First, since a watch looks at once.
        saved = schedule.but(queue=temporal.queue, since=time.time())
        if old:  # It may have been paused, or have looked, while it was checked.
            saved = schedule.but(paused=old.paused, since=old.since, sightings=old.sightings)
        store.save(saved)
    try:
        await schedules.delete(temporal.client, saved)  # It may have outlived its journal.
        await schedules.ensure(temporal.client, saved)
    except Unavailable:
        with session.journal.write() as tx:
            store = ScheduleStore(tx.connection)
            store.save(old) if old else store.remove(name)
        raise
    return saved


def _find(session: Session, name: str) -> Schedule:
    return session.journal.ask(lambda connection: ScheduleStore(connection).schedule(name))


async def _connect(session: Session) -> Temporal:
    temporal = await Temporal.connect(session.home)
    await session.warn_if_unserved(temporal)
    return temporal


def _share_variables(session: Session, schedule: Schedule) -> None:
    if session.embedded:
        send_variables(session.home, schedule)


def _set_paused(session: Session, name: str, paused: str | None) -> Schedule:
    with session.journal.write() as tx:
        store = ScheduleStore(tx.connection)
        schedule = store.schedule(name)
        if bool(paused) != bool(schedule.paused):
            store.set_paused(schedule, paused, tx.now)
        return store.schedule(name)


def print_state(session: Session, schedule: Schedule, as_json: bool) -> None:
    name, now = schedule.name, time.time()
    if schedule.paused:
        say(f"Schedule {name} is paused. To resume it: nightcrew schedule resume {name}")
    elif schedule.every:
        say(f"It looks every {format_duration(schedule.every)}, and works on one run at a time.")
    else:
        say(f"The next run of {name} starts at {schedule.when(schedule.next_due(now))}.")
    if as_json:
        print_json(view_schedule(session.journal, schedule, now))
